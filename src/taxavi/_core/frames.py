"""Annotations from several sources as one frame."""

from collections.abc import Sequence
from itertools import compress

import numpy as np
import pandas as pd


def stack_frames(frames: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Stack frames over all their columns. Text and columns of mixed type become categories, which h5ad can store."""
    stacked = pd.concat([frame.astype(object) for frame in frames])
    for name in stacked:
        types = [frame[name].dtype for frame in frames if name in frame]
        is_category = [isinstance(kind, pd.CategoricalDtype) for kind in types]
        # With pd.NA or None among them, numbers would not be told as numbers.
        column = pd.Series(stacked[name].to_numpy(na_value=np.nan), dtype=object).infer_objects()
        if all(is_category) and all(kind == types[0] for kind in types):
            column = stacked[name].astype(types[0])
        elif any(is_category) or column.dtype.kind not in "biufM":
            # An order other than the alphabet's was chosen, and says which level is the reference.
            orders = [list(map(str, kind.categories)) for kind in compress(types, is_category)]
            levels = [level for order in orders if order != sorted(order) for level in order]
            text = [None if pd.isna(cell) else str(cell) for cell in stacked[name]]
            column = pd.Series(pd.Categorical(text, list(dict.fromkeys(levels + sorted(set(text) - {None}, key=str)))))
        stacked[name] = column.array
    return stacked
