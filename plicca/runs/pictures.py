"""A run's pictures, and the maps that open in the user's own viewer."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from plicca import plots
from plicca.core.files import atomic
from plicca.io import DataSettings, Layout, Study
from plicca.io.arrays import ArrayFile
from plicca.runs.folder import SCENE_FILE


@dataclass
class Scene:
    """What it takes to draw Y, beside the model. It is kept in the run's folder."""

    names: np.ndarray | None = None
    times: np.ndarray | None = None
    mask: np.ndarray | None = None
    affine: np.ndarray | None = None
    vertices: np.ndarray | None = None
    faces: np.ndarray | None = None
    labels: np.ndarray | None = None  # of the axes of time and of value; empty for the default

    @classmethod
    def of(cls, study: Study, axes: dict[str, str | None]) -> "Scene":
        """The scene of a study's Y."""
        scene = cls(None if study.y_names is None else np.array(study.y_names, str), study.times)
        scene.labels = np.array([axes["time"] or "", axes["value"] or ""], str)
        spaces = study.layout.spaces
        if study.mesh is not None:
            scene.vertices, scene.faces = study.mesh
        elif len(spaces) == 1 and study.y.shape[1:] == spaces[0].shape:
            scene.mask, scene.affine = spaces[0].mask, spaces[0].affine
        return scene

    def save(self, folder: Path) -> None:
        """Write the scene into a run's folder."""
        known = {name: value for name, value in vars(self).items() if value is not None}
        with atomic(folder / SCENE_FILE) as partial:
            np.savez_compressed(partial, **known)

    @classmethod
    def load(cls, folder: Path) -> "Scene":
        """The scene in a run's folder; elsewhere an empty one, so that Y's shape decides."""
        if not (folder / SCENE_FILE).is_file():
            return cls()
        file = ArrayFile(folder / SCENE_FILE, DataSettings())
        return cls(**{name: file.load(name) for name in vars(cls()) if name in file.shapes})

    def view(self, model: Any) -> plots.View:
        """The view for this Y."""
        mesh = None if self.faces is None else (self.vertices, self.faces)
        names = None if self.names is None else self.names.tolist()
        time, value = ("", "") if self.labels is None else self.labels.tolist()
        view = plots.choose_view(
            model,
            names=names,
            times=self.times,
            mask=self.mask,
            affine=self.affine,
            mesh=mesh,
            label=value or None,
        )
        return replace(view, along=time) if time and isinstance(view, plots.CurveView) else view


@contextmanager
def picture(path: Path, size: tuple[float, float]) -> Iterator[Figure]:
    """Yield an empty figure of `size` inches, and write it atomically."""
    figure = Figure(figsize=size, layout="constrained")
    yield figure
    with atomic(path) as partial:
        figure.savefig(partial, dpi=130)


def write_figures(folder: Path, results: Any, steps: list[float]) -> None:
    """The pictures of a canonical model that a paper needs first; the report has all others."""
    model = results.model
    with picture(folder / "correlations.png", (5.5, 3.8)) as figure:
        plots.correlations(model, linear=results.linear, ax=figure.subplots())
    if results.learning_curve is not None:
        with picture(folder / "learning_curve.png", (5.5, 3.8)) as figure:
            plots.learning_curve(results.learning_curve, ax=figure.subplots())
    if not model.n_components_:
        return
    plots.save_traversal(folder / "traversal.png", model, steps=steps, view=results.view)
    with picture(folder / "weights.png", (5.5, 3 * model.n_components_)) as figure:
        for mode, ax in enumerate(figure.subplots(model.n_components_, squeeze=False)[:, 0]):
            plots.x_weights(model, mode, bootstrap=results.bootstrap, ax=ax)
            ax.set_title(f"Mode {mode + 1}")


def write_maps(folder: Path, results: Any, layout: Layout, steps: list[float]) -> None:
    """Y's loadings and each mode's traversal, in the format that came in."""
    model, resamples = results.model, results.bootstrap
    modes = [f"mode_{mode + 1}" for mode in range(model.n_components_)]
    if not modes:
        return
    loadings = {"loadings": model.y_loadings_}
    if resamples is not None:
        loadings["loadings_low"] = resamples.y_loadings_interval[..., 0]
        loadings["loadings_high"] = resamples.y_loadings_interval[..., 1]
        loadings["loadings_thresholded"] = resamples.y_loadings_thresholded
    for name, maps in loadings.items():
        layout.write_maps(np.moveaxis(maps, -1, 0)[: len(modes)], folder / name, modes, signed=True)
    labels = [f"sd_{step:g}" for step in steps]
    for mode, name in enumerate(modes):
        layout.write_maps(
            model.traverse(mode, steps), folder / f"traversal_{name}", labels, signed=False
        )
