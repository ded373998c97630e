"""The read-out for forecasts: from the messages about a cell to its mean proportion and its quantiles."""

from typing import NamedTuple, cast

import torch
from torch import Tensor, nn

from taxavi.readout._network import CellNetwork

WIDTH = 48
N_NETWORKS = 2  # each learns from its own cells of a batch, and a forecast averages them
LEVELS = (0.01, 0.05, 0.25, 0.75, 0.95, 0.99)
# Quantiles of the root of a proportion start at these multiples of the guess.
START = (0.1, 0.3, 0.7, 1.2, 1.7, 2.2)
ROOT_FLOOR = 0.01
SQUARED_WEIGHT = 0.2
PINBALL_WEIGHT = 1.0
SLOPE_BELOW_ZERO = 0.05
# Cells are many but subjects few, so the network would learn its subjects by heart. Training blurs the messages by this
# many standard deviations, and a forecast keeps this share of the correction.
BLUR = 0.1
TRUST = 0.95


class ForecastCells(NamedTuple):
    """Cells to train on. ``weight`` undoes their sampling, so that a weighted mean is a sum over one visit's taxa."""

    messages: Tensor
    shares: Tensor
    weight: Tensor

    def take(self, cells: Tensor) -> "ForecastCells":
        """Return some of the cells."""
        return ForecastCells(*(values.index_select(0, cells) for values in self))

    def squared_error(self) -> Tensor:
        """Return that of the first guess."""
        return (self.weight * (self.messages[:, 0].exp() - self.shares).square()).mean()


class CompositionReadout(nn.Module):
    """Corrects a guess of the mean proportion.

    The first three messages are the guess's log, its root, and the log ratio of the population's slow curve to it.
    """

    levels: Tensor
    start: Tensor

    def __init__(self, n_messages: int) -> None:
        super().__init__()
        self.networks = nn.ModuleList(CellNetwork(n_messages, 1 + len(LEVELS), WIDTH) for _ in range(N_NETWORKS))
        self.register_buffer("levels", torch.tensor(LEVELS), persistent=False)
        self.register_buffer("start", torch.tensor(START), persistent=False)

    def standardise(self, messages: Tensor) -> None:
        """Learn each message's centre and spread from training cells, ``(cells, n_messages)``."""
        for network in self.networks:
            cast(CellNetwork, network).standardise(messages)

    def forward(self, messages: Tensor) -> tuple[Tensor, Tensor]:
        """Return the log mean, ``(...)``, and the quantiles of the proportion's root, ``(..., levels)``."""
        log_guess = messages[..., :1]
        if self.training:
            scale = cast(CellNetwork, self.networks[0]).scale
            blur = BLUR * scale * (torch.arange(len(scale), device=messages.device) >= 2)
            parts = messages.addcmul(torch.randn_like(messages), blur).tensor_split(N_NETWORKS)
            corrections = torch.cat([network(part) for network, part in zip(self.networks, parts, strict=True)])
        else:
            corrections = torch.stack([network(messages) for network in self.networks]).mean(0)
        roots = ((log_guess / 2).exp() + ROOT_FLOOR) * (self.start + corrections[..., 1:]) - ROOT_FLOOR / 2
        return (log_guess + corrections[..., :1])[..., 0].clamp(max=1), roots

    def loss(self, cells: ForecastCells, usual_error: Tensor) -> Tensor:
        """Return the Poisson, squared and pinball losses of a visit.

        The first two are least at the true mean, and need no sum over taxa: cells can be sampled by their importance.
        """
        log_mean, roots = self(cells.messages)
        # Any negative quantile stands for zero, which lets the network settle there firmly.
        roots = nn.functional.leaky_relu(roots, SLOPE_BELOW_ZERO)
        mean, miss = log_mean.exp(), cells.shares.sqrt()[:, None] - roots
        squared = (mean - cells.shares).square() / usual_error
        pinball = (self.levels * miss + (-miss).relu()).sum(1)
        losses = mean - cells.shares * log_mean + SQUARED_WEIGHT * squared + PINBALL_WEIGHT * pinball
        return (cells.weight * losses).mean()

    def forecast(self, messages: Tensor, levels: Tensor, doubt: Tensor) -> tuple[Tensor, Tensor]:
        """Return the mean proportion, ``(visits, taxa)``, and its quantiles at any levels, ``(levels, visits, taxa)``.

        ``doubt``, ``(visits, 1)`` from 0 to 1, spreads the quantiles out and mixes the mean with a cautious one.
        """
        log_mean, roots = self(messages)
        # Between and beyond the learnt levels, a quantile is linear in the normal score.
        learnt, asked = torch.special.ndtri(self.levels), torch.special.ndtri(levels) * (1 + doubt[..., None])
        above = torch.searchsorted(learnt, asked).clamp(1, len(learnt) - 1).expand(*log_mean.shape, -1)
        roots, fraction = roots.sort(-1).values, (asked - learnt[above - 1]) / learnt.diff()[above - 1]
        roots = roots.gather(-1, above - 1).lerp(roots.gather(-1, above), fraction)
        cautious = (messages[..., 0] + messages[..., 2] / 2).exp()
        mean = messages[..., 0].lerp(log_mean, TRUST).exp().lerp(cautious, (2 * doubt).clamp(max=0.5))
        return mean, roots.clamp(0, 1).square().movedim(-1, 0)
