"""Triangle meshes."""

from typing import Any

import numpy as np


def read_mesh(path: Any) -> tuple[np.ndarray, np.ndarray]:
    """Vertices (v, 3) and faces (f, 3) of a surface, or of several in turn."""
    import nibabel

    return nibabel.load(path).agg_data(("pointset", "triangle"))
