"""The size of a difference: the factor that would undo it."""

import numpy as np

from taxavi.tl._differential._design import Design
from taxavi.tl._differential._scores import blooms, known_mean, typical_reads

PSEUDOCOUNT = 0.1  # keeps the change finite where a group never shows the taxon
FIRST_STEP, N_STEPS = 8.0, 16  # of the bisection, on the natural log scale


def log2_fold_changes(reads: np.ndarray, size: np.ndarray, design: Design) -> np.ndarray:
    """Return the factors by which the groups must be rescaled to agree, ``(tested columns, taxa)``.

    They must agree in the mean of :func:`blooms`, which counts carriers as a plain mean would, but is not ruled by the
    largest value. So twice the carriers and twice the level both come out near twofold.
    """
    reads = reads * np.exp(-size)[:, None] + PSEUDOCOUNT
    typical, span = typical_reads(reads), np.ptp(design.tested, axis=0)
    label = (design.tested - design.tested.mean(0)) / span
    effect_of = np.linalg.pinv(np.column_stack([label, design.adjusted]))[: len(span)]
    changes = np.zeros((len(span), reads.shape[1]))
    for step in FIRST_STEP / 2 ** np.arange(N_STEPS):
        scores = blooms(reads * np.exp(-label @ changes), typical)
        changes += step * np.sign(effect_of @ np.nan_to_num(scores - known_mean(scores)))
    return changes / span[:, None] / np.log(2)
