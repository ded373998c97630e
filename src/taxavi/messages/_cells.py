"""A batch in the forms that messages work on."""

from collections.abc import Iterator
from typing import NamedTuple, Self

import torch
from torch import Tensor

from taxavi.nn import N_FOLDS, Batch, fingerprint

N_GROUPS = 8
# To keep the cost linear in taxa, only the most prevalent ones predict others, and only so many have latent factors.
MAX_PREDICTORS, MAX_FACTORED = 2048, 4096
MIN_DEPTH_SPREAD = 0.25


class Cells(NamedTuple):
    """The first four are floats of shape ``(samples, taxa)``. A taxon's *level* is ``log1p`` of its reads."""

    counts: Tensor
    levels: Tensor
    seen: Tensor
    known: Tensor
    fingerprint: Tensor
    covariates: tuple[Tensor, ...]

    @classmethod
    def of(cls, batch: Batch) -> Self:
        """Derive the forms from a batch."""
        counts = batch.counts
        return cls(counts, counts.log1p(), counts.sign(), batch.known.float(), fingerprint(counts), batch.covariates)

    @property
    def fold(self) -> Tensor:
        """Each sample's fold. It follows from the sample's reads, so it is the same in any company and order."""
        return self.fingerprint % N_FOLDS

    def take(self, rows: Tensor | slice) -> Self:
        """Return some of the samples."""
        arrays = {name: getattr(self, name)[rows] for name in self._fields[:-1]}
        return self._replace(covariates=tuple(values[rows] for values in self.covariates), **arrays)

    def join(self, other: Self) -> Self:
        """Append samples whose covariates are unknown."""
        unknown = (values.new_full((len(other.counts), values.shape[1]), torch.nan) for values in self.covariates)
        covariates = tuple(map(torch.cat, zip(self.covariates, unknown, strict=True)))
        arrays = {name: torch.cat([getattr(self, name), getattr(other, name)]) for name in self._fields[:-1]}
        return self._replace(covariates=covariates, **arrays)

    def distinct(self) -> Self:
        """Drop repeats of a sample, which would each give the other away, and sort by fingerprint."""
        ordered, order = self.fingerprint.sort(stable=True)
        return self.take(order[ordered.diff(prepend=ordered[:1] - 1) != 0])

    def with_covariates(self, is_given: Tensor) -> Self:
        """Make covariates unknown. ``is_given`` is ``(covariates,)`` or ``(samples, covariates)``."""
        given = (values.where(is_given[..., k, None], torch.nan) for k, values in enumerate(self.covariates))
        return self._replace(covariates=tuple(given))

    def training_sets(self) -> Iterator[Self]:
        """For each fold, the samples outside it."""
        return (self.take(self.fold != fold) for fold in range(N_FOLDS))

    def most_prevalent(self, count: int = MAX_PREDICTORS) -> Tensor:
        """Return the columns of the most prevalent taxa, in the table's order."""
        return self.seen.sum(0).argsort(descending=True, stable=True)[:count].sort().values

    def of_taxa(self, taxa: Tensor) -> Self:
        """Return some of the columns. Each sample keeps its fingerprint."""
        return self._replace(**{name: getattr(self, name)[:, taxa] for name in self._fields[:4]})

    def lacking_depth_variance(self) -> Tensor:
        """Return how much less the log depths vary than they must for the other cells not to give a cell away.

        In a rarefied table each count is the common depth less all the others. A model that found this out would take
        every count for certain, and denoise nothing.
        """
        return (MIN_DEPTH_SPREAD**2 - self.counts.sum(1).log1p().var(correction=0)).clamp(min=0)

    def mean_level(self) -> Tensor:
        """Return each taxon's mean level where it is seen, with the table's mean as one more observation."""
        return (self.levels.sum(0) + self.levels.sum() / self.seen.sum().clamp(min=1)) / (self.seen.sum(0) + 1)

    def prevalence(self) -> Tensor:
        """Return the share of samples in which each taxon is seen, kept away from 0 and 1."""
        return (self.seen.sum(0) + 0.5) / (self.known.sum(0) + 1)


def taxon_groups(n_taxa: int, device: torch.device) -> Tensor:
    """Deal the taxa into groups. A message that cannot hide one cell at a time hides its group instead."""
    return torch.arange(n_taxa, device=device) % N_GROUPS
