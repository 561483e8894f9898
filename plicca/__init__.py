"""Which few clinical variables go with which patterns in images, and are they real?"""

from importlib import import_module
from typing import Any

from plicca._version import __version__

# Names resolve on first use, so that importing plicca loads neither torch nor Lightning.
_HOMES = {
    "ConditionalFlow": "neural.flow",
    "ConditionalVAE": "neural.vae",
    "ContinuousGraphicalModel": "graphs",
    "CovarianceCompletion": "completion",
    "Curves": "completion",
    "FunctionalGraphicalLasso": "graphs",
    "InputError": "core.errors",
    "PlainVAE": "neural.plain",
    "RiemannianCCA": "cca.riemannian",
    "RiemannianFPCA": "cca.fpca",
    "SparseCCA": "cca.sparse",
    "SurfaceBasis": "cca.surface",
    "bootstrap": "inference",
    "complete": "completion",
    "connectivity": "cca.connectivity",
    "learning_curve": "inference",
    "load": "loading",
    "permutation_test": "inference",
}
_SUBPACKAGES = (
    "completion",
    "datasets",
    "geometry",
    "graphs",
    "inference",
    "io",
    "neural",
    "plots",
    "report",
)

__all__ = ["__version__"]
__all__.extend(_HOMES)


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"plicca.{_HOMES[name]}"), name)
    if name in _SUBPACKAGES:
        return import_module(f"plicca.{name}")
    raise AttributeError(f"module 'plicca' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted([*__all__, *_SUBPACKAGES])
