"""The Hydra program and the command line."""
