"""Manifolds and meshes as plain functions on tensors, batched over leading axes."""
