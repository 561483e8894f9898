"""The base of the canonical models, and the linear ones."""
