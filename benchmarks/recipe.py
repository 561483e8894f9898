"""The time of the published recipe: one untuned conditional VAE, trained for 10,000 epochs."""

import time
from itertools import pairwise

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

EPOCHS = 10_000


def perceptron(sizes):
    layers = [part for pair in pairwise(sizes) for part in (nn.Linear(*pair), nn.ReLU())]
    return nn.Sequential(*layers[:-1])


def recipe_seconds(X, y, n_latents, widths=(40, 20), budget=5.0):
    """Train for about `budget` seconds after one warm-up epoch, and scale to all epochs."""
    X, y = torch.as_tensor(X).float(), torch.as_tensor(y).float().flatten(1)
    X, y = (X - X.mean(0)) / X.std(0), y - y.mean(0)
    encoder = perceptron([y.shape[1], *widths, 2 * n_latents])
    decoder = perceptron([n_latents, *reversed(widths), y.shape[1]])
    weights = torch.zeros(X.shape[1], n_latents, requires_grad=True)
    optimizer = torch.optim.Adam([*encoder.parameters(), *decoder.parameters(), weights])
    loader = DataLoader(TensorDataset(X, y), batch_size=50, shuffle=True)

    def epoch():
        for covariates, target in loader:
            mean, log_variance = encoder(target).chunk(2, 1)
            drawn = mean + (log_variance / 2).exp() * torch.randn_like(mean)
            divergence = (mean - covariates @ weights) ** 2 + log_variance.exp() - log_variance
            loss = (target - decoder(drawn)).square().sum(1).mean() + divergence.sum(1).mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            with torch.no_grad():
                weights.mul_((1 - 1e-5 / weights.norm(dim=1, keepdim=True)).clamp_min(0))

    epoch()
    start, done = time.perf_counter(), 0
    while time.perf_counter() - start < budget:
        epoch()
        done += 1
    return (time.perf_counter() - start) / done * EPOCHS
