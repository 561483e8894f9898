"""Input checks, devices, spectral functions, the model file and progress."""
