"""Graphs of dependence within and among curves."""
