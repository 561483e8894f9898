"""Optimisation problems as plain functions on tensors, batched over leading axes."""
