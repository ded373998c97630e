"""From pooled scores to one effect and one p-value for each taxon."""

import numpy as np
import pandas as pd
from sklearn.utils.extmath import randomized_svd
from statsmodels.stats.multitest import multipletests

from taxavi.tl._differential._design import Design
from taxavi.tl._differential._fold_change import log2_fold_changes
from taxavi.tl._differential._regression import Effects, combine, regress
from taxavi.tl._differential._scores import REFERENCE_PVALUE, Score, estimate_size, known_mean

MAX_GRADIENTS = 8
SUBJECTS_PER_GRADIENT = 20
TAXA_PER_GRADIENT = 10
MAX_PLAIN_PVALUE = 0.1


def compare(scores: list[Score], design: Design, is_testable: np.ndarray) -> pd.DataFrame:
    """Return ``log2_fold_change``, ``pvalue`` and ``qvalue``, and with several groups the fold change of each."""
    size, _ = estimate_size(scores[0], design)
    relative = [score.relative_to(size) for score in scores]

    def test_views(design: Design) -> list[Effects]:
        return [regress(design, values, score.variance) for values, score in zip(relative, scores, strict=True)]

    plain = test_views(design)
    pvalues = np.concatenate([effects.pvalue for effects in plain])
    gradients = _shared_gradients(relative[0][:, is_testable & (combine(pvalues) > REFERENCE_PVALUE)], design)
    if gradients.size:
        # Allowing for the gradients may sharpen a difference that shows without them, but never make one.
        sharpened = [
            np.where((a.pvalue < MAX_PLAIN_PVALUE) & (a.estimate * b.estimate > 0), b.pvalue, a.pvalue)
            for a, b in zip(plain, test_views(design.adjusted_for(gradients)), strict=True)
        ]
        pvalues = np.concatenate([pvalues, *sharpened])

    is_tested = is_testable & ~np.isnan(pvalues).all(0)
    pvalue, qvalue = np.where(is_tested, combine(pvalues), 1.0), np.ones(len(is_tested))
    if is_tested.any():
        qvalue[is_tested] = multipletests(pvalue[is_tested], method="fdr_bh")[1]
    changes = log2_fold_changes(np.expm1(scores[0].mean), size, design)
    changes[~is_tested | np.isnan(plain[0].estimate[: len(changes)])] = np.nan
    largest = np.take_along_axis(changes, np.nan_to_num(np.abs(changes), nan=-1).argmax(0)[None], 0)[0]
    result = pd.DataFrame({"log2_fold_change": largest, "pvalue": pvalue, "qvalue": qvalue})
    if len(changes) > 1:
        result[[f"log2_fold_change_{level}" for level in design.levels[1:]]] = changes.T
    return result


def _shared_gradients(unchanged: np.ndarray, design: Design) -> np.ndarray:
    """Return the main axes of variation among the unchanged taxa, without those on which the groups differ."""
    n_subjects = len(np.unique(design.subject))
    n_axes = min(MAX_GRADIENTS, n_subjects // SUBJECTS_PER_GRADIENT, unchanged.shape[1] // TAXA_PER_GRADIENT)
    if not n_axes:
        return np.empty((len(unchanged), 0))
    centred = np.nan_to_num(unchanged - known_mean(unchanged))
    axes = randomized_svd(centred / (centred.std(0) + 1e-9), n_axes, random_state=0)[0]
    return axes[:, combine(regress(design, axes).pvalue) > REFERENCE_PVALUE]
