"""The read-out for counts: from the messages about a cell to a forecast of its count."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, logsigmoid, softplus

from taxavi.readout._network import CellNetwork
from taxavi.readout._posterior import CellForecast, CellPosterior

WIDTH = 48
N_COMPONENTS = 3
OUTER_OFFSET = 1.2  # of the components at the start, in standard deviations of the level
MIN_SHAPE = 0.5  # smaller shapes would pile up unseen taxa just above zero, on no evidence
# Counts of one and two look alike whether their rates are 1 or 0.1, so their small variance says nothing of the rates'.
# These variances of the log rate are added, between and within the components, and fade as the rate grows.
HIDDEN_BETWEEN, HIDDEN_WITHIN = 2.5, 0.5
N_OUTPUTS = 2 + 3 * N_COMPONENTS


class TrainingCells(NamedTuple):
    """Cells to train on: ``messages`` is ``(cells, n_messages)``; ``weight`` undoes any subsampling."""

    messages: Tensor
    counts: Tensor
    weight: Tensor

    def take(self, cells: Tensor | slice) -> "TrainingCells":
        """Return some of the cells."""
        return TrainingCells(self.messages[cells], self.counts[cells], self.weight[cells])


class CountReadout(nn.Module):
    """Forecasts a cell's count from messages that never saw it.

    The first three messages are a first guess, which the network corrects: the logit of a non-zero count, and the mean
    and the log variance of its level (``log1p``). With ``refine=False`` there is no network, and the guess stands.
    """

    dropout_rate: Tensor
    rare_odds: Tensor

    def __init__(self, n_messages: int, refine: bool = True) -> None:
        super().__init__()
        self.network = CellNetwork(n_messages, N_OUTPUTS, WIDTH) if refine else None
        self.register_buffer("dropout_rate", torch.zeros(()))
        self.register_buffer("rare_odds", torch.ones(()))

    def forget_table(self) -> None:
        """Drop what was estimated for one table as a whole, so that the network can serve another."""
        self.dropout_rate.zero_()
        self.rare_odds.fill_(1)

    def forward(self, messages: Tensor) -> CellForecast:
        """Forecast cells from their messages, ``(..., n_messages)``."""
        if self.network is None:
            return _forecast(messages, messages.new_zeros(N_OUTPUTS, *messages.shape[:-1]))
        forecast = _forecast(messages, self.network(messages).movedim(-1, 0).contiguous())
        # The network gives the odds that the taxon is there at all. Going from those to the odds of a non-zero count
        # lets the zeros, too, limit how many present taxa the mixture may claim to have missed.
        there, missed = forecast.logit + 1, forecast.missed_odds().sum(0)
        return forecast._replace(logit=logsigmoid(there) - (missed + (-there).sigmoid() + 1e-12).log())

    def posterior(self, messages: Tensor, counts: Tensor, known: Tensor) -> CellPosterior:
        """Combine the forecast of a batch, ``(samples, taxa, n_messages)``, with what was read."""
        return CellPosterior(self(messages), counts, known, self.dropout_rate, self.rare_odds)

    def loss(self, seen: TrainingCells, zeros: TrainingCells) -> Tensor:
        """Return the loss of presence on all cells, plus those of the level and the count on the non-zero ones."""
        cells = TrainingCells._make(map(torch.cat, zip(seen, zeros, strict=True)))
        forecast = self(cells.messages)
        presence = binary_cross_entropy_with_logits(forecast.logit, cells.counts.sign(), cells.weight, reduction="sum")
        forecast = CellForecast._make(values[..., : len(seen.counts)] for values in forecast)
        level = (forecast.level - seen.counts.log1p()).square().mean() / seen.messages[:, 2].exp().mean()
        count = -forecast.log_likelihood(seen.counts).logsumexp(0).mean()
        return presence / (2 * (seen.weight.sum() * zeros.weight.sum()).sqrt()) + level / 2 + 0.75 * count


def _forecast(messages: Tensor, corrections: Tensor) -> CellForecast:
    logit, level, log_variance = messages[..., :3].unbind(-1)
    level = level + corrections[1]
    weight, shift, log_shape = corrections[2:].chunk(3)
    offsets = torch.linspace(-OUTER_OFFSET, OUTER_OFFSET, N_COMPONENTS, device=level.device).view(-1, *[1] * level.ndim)
    # A level of log(2) is one read, which any small rate gives; hence the steep fall of the rate towards it.
    rate = softplus(level.detach().clamp(max=40).exp() - 2, beta=2) + 0.2
    spread = (log_variance.exp() + HIDDEN_BETWEEN / (1 + rate).square()).sqrt()
    log_mean = (rate.log() + offsets * spread + shift).clamp(-7, 45)
    shape = MIN_SHAPE + (log_shape - log_variance + 0.7).clamp(max=6).exp()
    return CellForecast(
        logit=logit + corrections[0],
        level=level,
        log_weight=(weight - offsets.abs() / 2).log_softmax(0),
        log_mean=log_mean,
        shape=1 / (1 / shape + HIDDEN_WITHIN * (-log_mean).sigmoid()),
    )
