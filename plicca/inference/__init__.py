"""Tests, intervals and learning curves for any canonical model."""
