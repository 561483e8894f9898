"""The conditional VAE and the conditional flow."""
