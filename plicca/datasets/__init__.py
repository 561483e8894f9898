"""Simulators with known truth."""
from plicca.datasets.rings import make_rings as make_rings
