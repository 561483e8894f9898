"""Networks of curves with known graphs: Setups 1 to 3 of Waghmare (2023), appendix D.9."""

from dataclasses import dataclass

import numpy as np

from plicca.core.errors import InputError
from plicca.core.random import RandomState, make_rng
from plicca.core.settings import check_choice, check_number


@dataclass(frozen=True)
class Network:
    """`curves` (n, nodes, times) at `times`, and the true `adjacency` (nodes, nodes)."""

    curves: np.ndarray
    times: np.ndarray
    adjacency: np.ndarray


def make_network(
    setup: int = 1,
    n_samples: int = 100,
    n_nodes: int | None = None,
    n_times: int = 30,
    random_state: RandomState = None,
) -> Network:
    """Draw one curve for each subject and node, with a known graph among the nodes.

    1. Each node is joined to the next two, through the weaker five of ten Fourier components.
    2. Each node is joined to the next two, through the first and last tenth of the domain.
    3. Nodes form triples that share a rough component, hidden under smooth ones and noise.

    `n_nodes` is 100 by default, and 99 in Setup 3.

    >>> make_network(3, n_samples=5, n_nodes=6, random_state=0).curves.shape
    (5, 6, 30)
    """
    check_choice("setup", setup, (1, 2, 3))
    check_number("n_samples", n_samples, minimum=1, integer=True)
    check_number("n_nodes", n_nodes, minimum=2, integer=True, also=[None])
    check_number("n_times", n_times, minimum=1, integer=True)
    if setup != 3 and n_times <= 10:
        raise InputError(f"Setup {setup} needs n_times of at least 11, not {n_times}.")
    n_nodes = n_nodes or (99 if setup == 3 else 100)
    times = (np.arange(n_times) + 0.5) / n_times
    draw = {1: _weak_components, 2: _local_links, 3: _rough_triples}[setup]
    curves = draw((n_samples, n_nodes), times, make_rng(random_state))
    nodes = np.arange(n_nodes)
    lags = np.abs(nodes[:, None] - nodes)
    joined = nodes[:, None] // 3 == nodes // 3 if setup == 3 else lags <= 2
    return Network(curves, times, joined & (lags > 0))


def _fourier_basis(size: int, times: np.ndarray) -> np.ndarray:
    """1, √2 sin 2πt, √2 cos 2πt, √2 sin 4πt, ... as rows."""
    order = np.arange(size)[:, None]
    angles = 2 * np.pi * ((order + 1) // 2) * times
    return np.where(order == 0, 1, np.sqrt(2) * np.where(order % 2, np.sin(angles), np.cos(angles)))


def _weak_components(
    shape: tuple[int, int], times: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    n_nodes = shape[1]
    bands = 0.4 * np.eye(n_nodes, k=1) + 0.2 * np.eye(n_nodes, k=2)
    root = np.linalg.cholesky(np.linalg.inv(np.eye(n_nodes) + bands + bands.T))
    scores = rng.standard_normal((*shape, 10))
    scores[..., 5:] = root @ scores[..., 5:]
    return scores * np.sqrt(10 / np.arange(1, 11)) @ _fourier_basis(10, times)


def _local_links(shape: tuple[int, int], times: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    size = len(times)
    curves = rng.standard_normal((*shape, size)) / np.arange(1, size + 1)
    curves = curves @ _fourier_basis(size, times)
    for node in range(1, shape[1]):
        curves[:, node] += 0.4 * (times <= 0.1) * curves[:, node - 1]
        if node > 1:
            curves[:, node] += 0.2 * (times >= 0.9) * curves[:, node - 2]
    return curves


def _rough_triples(
    shape: tuple[int, int], times: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    n_samples, n_nodes = shape
    smooth = rng.standard_normal((*shape, 5)) @ _fourier_basis(5, times)
    # Fractional Brownian motion with Hurst index 0.2.
    powers = times**0.4
    covariance = (powers[:, None] + powers - np.abs(times[:, None] - times) ** 0.4) / 2
    triples = np.arange(n_nodes) // 3
    rough = rng.standard_normal((n_samples, triples[-1] + 1, len(times)))
    rough = rough @ np.linalg.cholesky(covariance).T
    return 3 * smooth + rough[:, triples] + np.sqrt(0.2) * rng.standard_normal(smooth.shape)
