"""Covariances of curves that are seen only in fragments."""
