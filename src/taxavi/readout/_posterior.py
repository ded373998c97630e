"""From a forecast of a cell's count, and the count that was read, to what is true of the cell.

A taxon's *rate* is the reads that it would get on average at the sample's depth. The read-out forecasts whether a cell
is non-zero and, if so, its count, as Poisson draws from a mixture of gamma rates. How often that mixture gives ones and
twos says how often it gives a zero, which is Good and Turing's argument. Zeros beyond those are dropouts or absences.
"""

from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

DEEPER = 10.0
ABSENT_RATE = 1e-3  # not quite zero, so that every composition has logarithms
LEAST_DROPOUT = 1e-6  # too small to fill any zero, but the most surprising zeros still rank first
MAX_LOGIT = 10.0
MAX_EXACT_COUNT = 1000.0


class CellForecast(NamedTuple):
    """What the other cells say of a cell. The mixture's parts are ``(components, ...)``, the others ``(...)``."""

    logit: Tensor  # of a non-zero count
    level: Tensor  # the expected log1p of a non-zero count
    log_weight: Tensor  # of each component, among non-zero counts
    log_mean: Tensor
    shape: Tensor

    def level_variance(self) -> Tensor:
        """Return the variance of the log rate, to first order."""
        weight = self.log_weight.exp()
        deviation = self.log_mean - (weight * self.log_mean).sum(0)
        return (weight * (deviation.square() + 1 / self.shape)).sum(0)

    def log_zero_chance(self) -> Tensor:
        """Return, for each component, the log of the chance that a present taxon gets no read."""
        return -self.shape * (self.log_mean.exp() / self.shape).log1p()

    def missed_odds(self) -> Tensor:
        """Return, for each component, how many present cells get no read for each one that gets some."""
        return self.log_weight.exp() / (-self.log_zero_chance()).clamp(max=50).expm1()

    def log_likelihood(self, counts: Tensor) -> Tensor:
        """Return, for each component, the log of its weight times its zero-truncated negative binomial."""
        # Large counts are scaled down with their means: Poisson noise is slight there, and lgamma would lose digits.
        reads = counts.clamp(max=MAX_EXACT_COUNT)
        log_mean = self.log_mean - (counts / MAX_EXACT_COUNT).clamp(min=1).log()
        log_odds, shape = log_mean - self.shape.log(), self.shape
        log_zero = -shape * torch.nn.functional.softplus(log_odds)
        coefficient = (reads + shape).lgamma() - shape.lgamma() - (reads + 1).lgamma()
        log_chance = coefficient + log_zero + reads * torch.nn.functional.logsigmoid(log_odds)
        return self.log_weight + log_chance - (-log_zero.expm1()).log()


class CellPosterior:
    """What is true of each cell of a batch. All results are ``(samples, taxa)``, and in reads."""

    def __init__(
        self, forecast: CellForecast, counts: Tensor, known: Tensor, dropout_rate: Tensor, rare_odds: Tensor | float = 1
    ) -> None:
        self.forecast, self.counts, self.known = forecast, counts, known
        self.dropout_rate, self._rare_odds = dropout_rate, rare_odds
        self.is_seen = counts > 0
        self.has_reads = self.is_seen.any(1, keepdim=True)

        # A zero hides a taxon that was lost, or one that was too rare. A missing cell may also hide an ordinary count.
        chance = forecast.logit.sigmoid()
        odds = torch.where(known, forecast.logit.clamp(max=MAX_LOGIT).exp(), chance) / (1 - dropout_rate)
        lost = odds * torch.where(known, dropout_rate.clamp(min=LEAST_DROPOUT), 1.0)
        too_rare = odds * forecast.missed_odds()
        self._lost = _bend_below_one(lost)
        self._too_rare = too_rare * ((1 - self._lost) / too_rare.sum(0).clamp(min=1e-30)).clamp(0, 1)

    @property
    def level_if_present(self) -> Tensor:
        """The reads that the taxon would show if it were seen."""
        return self.forecast.level.expm1().clamp(min=1)

    @property
    def dropout(self) -> Tensor:
        """The chance that a zero was lost although the depth sufficed."""
        return self._lost * (self.known & ~self.is_seen & self.has_reads)

    @cached_property
    def presence(self) -> Tensor:
        """The chance that the taxon was lost, or would be found at ``DEEPER`` times the depth."""
        found = -(-self.forecast.shape * ((DEEPER - 1) * self._updated_scale).log1p()).expm1()
        rare = (self._too_rare * found).sum(0)
        rest = (1 - self._lost - rare).clamp(min=0)
        rare = (rare + rest) * rare * self._rare_odds / (rare * self._rare_odds + rest + 1e-30)
        chance = (self._lost + rare).clamp(max=1)
        return torch.where(self.is_seen, 1.0, chance * self.has_reads)

    def fill(self, threshold: float) -> Tensor:
        """Return what each zero should become: nothing, a fraction of a read, or the level of a lost taxon."""
        weights = self._too_rare + 1e-30
        rate_if_rare = ((weights * self.forecast.shape * self._updated_scale).sum(0) / weights.sum(0)).clamp(1e-3, 0.99)
        was_lost = self._lost > (self.presence / 2).clamp(min=min(threshold, 0.5))
        return torch.where(was_lost, self.level_if_present, rate_if_rare) * (self.presence > threshold)

    @property
    def mean_rate(self) -> Tensor:
        """The posterior mean of the rate."""
        weight, shape, scale = self.mixture()
        return (weight * shape * scale).sum(0)

    def mixture(self) -> tuple[Tensor, Tensor, Tensor]:
        """Return the rate's posterior, a mixture of gammas: weights, shapes and scales, ``(parts, samples, taxa)``."""
        forecast, is_unseen = self.forecast, ~self.is_seen
        updated = torch.where(
            self.is_seen, forecast.log_likelihood(self.counts.clamp(min=1e-6)).softmax(0), self._too_rare
        )
        lost = forecast.log_weight.exp() * self._lost * is_unseen
        absent = (1 - updated.sum(0) - lost.sum(0)).clamp(min=0)[None] * is_unseen
        ones = torch.ones_like(absent)
        return (
            torch.cat([updated, lost, absent]),
            torch.cat([forecast.shape + self.counts, forecast.shape, ones]),
            torch.cat([self._updated_scale, forecast.log_mean.exp() / forecast.shape, ABSENT_RATE * ones]),
        )

    @cached_property
    def _updated_scale(self) -> Tensor:
        return (self.forecast.log_mean - self.forecast.shape.log()).sigmoid()


def _bend_below_one(chance: Tensor) -> Tensor:
    """Keep an estimate of a chance below 1. Clipping would tie all the surest cells."""
    chance = chance.clamp(max=1e3)
    return chance / (1 + chance**8) ** (1 / 8)
