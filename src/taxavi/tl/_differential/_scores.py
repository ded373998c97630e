"""Three views of a taxon's reads, and the size of each sample that they are taken relative to."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from taxavi.tl._differential._design import Design
from taxavi.tl._differential._regression import combine, regress

REFERENCE_PVALUE = 0.01
REFERENCE_ROUNDS = 3

View = Callable[[np.ndarray, np.ndarray], np.ndarray]  # of the reads, and each taxon's typical non-zero reads


def overall(reads: np.ndarray, typical: np.ndarray) -> np.ndarray:
    """Respond to presence and to level: best for a taxon near the detection limit."""
    return np.log1p(reads)


def blooms(reads: np.ndarray, typical: np.ndarray) -> np.ndarray:
    """Respond to the samples that hold much of the taxon."""
    return np.log1p(reads / typical)


def level(reads: np.ndarray, typical: np.ndarray) -> np.ndarray:
    """Respond to the level among carriers alone: best for a taxon that most subjects lack."""
    return np.minimum(reads, 1) * np.log(np.maximum(reads, 1) / typical)


VIEWS = (overall, blooms, level)


class Score(NamedTuple):
    """One view, pooled over draws."""

    mean: np.ndarray  # (samples, taxa), NaN where unknown
    variance: np.ndarray  # (samples, taxa), over draws
    slope: np.ndarray  # (taxa,), the rise of the mean score for each unit of log abundance

    def relative_to(self, size: np.ndarray) -> np.ndarray:
        """Return the scores as they would be if all samples had one log ``size``, to first order."""
        return self.mean - np.outer(size, self.slope)


def pool(tables: Iterable[np.ndarray], views: Iterable[View] = VIEWS, floor: int = 1) -> list[Score]:
    """Score each table of reads, ``(samples, taxa)``, and pool the results. Counts below ``floor`` were dropped."""
    totals: dict[View, list[np.ndarray]] = {}
    views, typical, n_tables = list(views), None, 0
    for reads in tables:
        if typical is None:
            typical = typical_reads(reads)
        n_tables += 1
        one_less = np.where(reads > floor, reads - 1, 0)
        for view in views:
            score = view(reads, typical)
            # Losing a small share of the reads costs a cell one read at a rate that is proportional to its count.
            slope = known_mean(reads * (score - view(one_less, typical)))
            parts = [score, score**2, slope]
            totals[view] = [a + b for a, b in zip(totals[view], parts, strict=True)] if view in totals else parts
    means = ([total / n_tables for total in totals[view]] for view in views)
    return [Score(mean, np.maximum(square - mean**2, 0), slope) for mean, square, slope in means]


def estimate_size(score: Score, design: Design) -> tuple[np.ndarray, np.ndarray]:
    """Return each sample's log size, ``(samples,)``, and the reference taxa that it comes from, as booleans.

    The size is to the scores what the geometric mean is to centred log-ratios. It is taken from the taxa that do not
    differ, so that a bloom of one taxon does not look like a fall of all the others.
    """
    centred = score.mean - known_mean(score.mean)
    variance = known_mean(centred**2)
    precision = np.maximum(score.slope, 0) / (variance + 0.1 * variance.mean() + 1e-12)

    def size_from(is_reference: np.ndarray) -> np.ndarray:
        weight = precision * is_reference
        return np.nan_to_num(centred) @ weight / (~np.isnan(centred) @ (weight * score.slope)).clip(min=1e-12)

    is_reference = precision > 0
    for _ in range(REFERENCE_ROUNDS):
        pvalue = combine(regress(design, score.relative_to(size_from(is_reference))).pvalue)
        is_reference = (precision > 0) & (pvalue >= min(REFERENCE_PVALUE, np.median(pvalue)))
    return size_from(is_reference), is_reference


def typical_reads(reads: np.ndarray) -> np.ndarray:
    """Return each taxon's geometric mean where it has a read, or 1."""
    return np.exp(np.nansum(np.log(np.maximum(reads, 1)), 0) / np.maximum((reads >= 1).sum(0), 1))


def known_mean(values: np.ndarray) -> np.ndarray:
    """Return the mean of each column without its NaN, or 0 if nothing is left."""
    return np.nansum(values, 0) / np.maximum((~np.isnan(values)).sum(0), 1)
