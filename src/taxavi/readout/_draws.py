"""Draws from the posterior of each cell's rate."""

import numpy as np
import torch
from torch import Tensor

from taxavi.nn import fingerprint
from taxavi.readout._posterior import CellPosterior


def draw_rates(posterior: CellPosterior, n_draws: int, seed: int, deviations: Tensor | None = None) -> Tensor:
    """Return ``(draws, samples, taxa)``. Each sample has a random stream of its own, seeded by its reads.

    Parameters
    ----------
    deviations
        Joint draws of the levels, of the same shape. Each cell's draws are reordered to rise and fall with them, as
        far as they account for its variance. That gives dependence across taxa, and leaves each marginal exact.
    """
    weight, shape, scale = (part.cpu().numpy() for part in posterior.mixture())
    bounds = (weight / weight.sum(0)).cumsum(0)[:-1]
    rates, noise = np.empty((2, n_draws, *weight.shape[1:]), dtype=np.float32)
    taxa = np.arange(rates.shape[2])
    for row, key in enumerate(fingerprint(posterior.counts).tolist()):
        generator = np.random.default_rng([key, seed % 2**63])
        part = (generator.random((n_draws, 1, len(taxa))) > bounds[:, row]).sum(1)
        rates[:, row] = generator.gamma(shape[part, row, taxa], scale[part, row, taxa])
        noise[:, row] = generator.standard_normal((n_draws, len(taxa)))
    draws = torch.from_numpy(rates).to(posterior.counts.device).clamp(min=1e-12)
    if deviations is None:
        return draws
    # The more reads a cell has, the less its rate follows the other taxa.
    spread = posterior.forecast.level_variance().sqrt() * (1 + posterior.counts).sqrt()
    order = (deviations + spread * torch.from_numpy(noise).to(draws)).argsort(0)
    return draws.scatter(0, order, draws.sort(0).values)
