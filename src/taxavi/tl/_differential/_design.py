"""What is compared, and what is adjusted for."""

from dataclasses import dataclass, replace
from itertools import combinations
from typing import Self

import numpy as np
import pandas as pd
from anndata import AnnData
from pandas.api.types import is_bool_dtype, is_numeric_dtype

from taxavi._core import keys
from taxavi._core.errors import InputError, examples

CONTROL_NAMES = ("control", "controls", "ctrl", "healthy", "placebo", "untreated", "none", "baseline", "before", "pre")
MAX_GROUPS = 20
MIN_SUBJECTS_PER_GROUP = 2
N_STRATA = 4
MIN_REPEATS = 10  # a label would agree in so many repeats by chance about once in a thousand columns
MIN_LIKELY_SUBJECTS = 3  # in each group. With fewer, the column is more likely a subtype


@dataclass(frozen=True)
class Design:
    """A linear model that all taxa share.

    Attributes
    ----------
    tested
        The label, ``(samples, columns)``: an indicator of each group but the reference, or one number.
    adjusted
        The intercept and the covariates, ``(samples, columns)``.
    subject
        Each sample's subject, as a code.
    stratum
        Each sample's group, or the quartile of a numeric label.
    levels
        The groups' names, the reference first. Empty for a numeric label.
    """

    tested: np.ndarray
    adjusted: np.ndarray
    subject: np.ndarray
    stratum: np.ndarray
    levels: list[str]

    @classmethod
    def of(cls, label: pd.Series, covariates: list[pd.Series], subject: pd.Series | None, reference: object) -> Self:
        """Code columns of ``obs``, and refuse a comparison that they cannot support. The label has no gaps."""
        if label.nunique() < 2:
            raise InputError(f"{label.name!r} needs two values to compare, but has {examples(label.unique())}.")
        subjects = np.arange(len(label)) if subject is None else subject_codes(subject)
        levels: list[str] = []
        if is_number(label) and reference is None:
            tested = _finite(label)[:, None]
            stratum = pd.factorize(pd.qcut(label.rank(), N_STRATA, duplicates="drop"))[0]
        else:
            levels, stratum = _groups(label, subjects, reference)
            tested = np.eye(len(levels))[stratum, 1:]
        adjusted = np.column_stack([np.ones(len(label)), *map(_code_covariate, covariates)])
        design = cls(tested, adjusted, subjects, stratum, levels)
        rank = np.linalg.matrix_rank(design.matrix)
        if rank < np.linalg.matrix_rank(adjusted) + tested.shape[1] or rank >= len(label):
            raise InputError(
                f"The effect of {label.name!r} cannot be told apart from that of {examples(c.name for c in covariates)}"
                f" in these {len(label):,} samples. Leave out that covariate. If it is the batch, no test can say "
                "which of the two matters; adjust_for_batch=False puts it all down to the label."
            )
        return design

    @property
    def matrix(self) -> np.ndarray:
        """All columns, the tested ones first."""
        return np.column_stack([self.tested, self.adjusted])

    @property
    def contrasts(self) -> np.ndarray:
        """Every pair of groups, ``(pairs, columns)``. Those with the reference come first."""
        effects = np.eye(self.tested.shape[1] + 1, self.matrix.shape[1], k=-1)
        return np.array([second - first for first, second in combinations(effects, 2)])

    def subset(self, rows: np.ndarray) -> Self:
        """Keep some samples."""
        parts = {name: getattr(self, name)[rows] for name in ("tested", "adjusted", "subject", "stratum")}
        return replace(self, **parts)

    def adjusted_for(self, columns: np.ndarray) -> Self:
        """Add covariates, ``(samples, columns)``."""
        return replace(self, adjusted=np.column_stack([self.adjusted, columns]))


def is_number(column: pd.Series) -> bool:
    """Say whether a column is a measurement. Numbers with only two values are groups."""
    return is_numeric_dtype(column) and not is_bool_dtype(column) and column.nunique() > 2


def batch_columns(adata: AnnData, batch_key: str | None, label_key: str) -> list[str]:
    """Return the columns that name a batch or a cohort, unless that is what is tested."""
    return [name for name in dict.fromkeys([batch_key, adata.uns.get(keys.COHORT_KEY)]) if name and name != label_key]


def likely_subjects(obs: pd.DataFrame, label: pd.Series) -> list[str]:
    """Return the columns that split each group into sets of several samples, those with the fewest sets first."""
    n_sets = {}
    for name in obs.columns.difference([label.name], sort=False):
        rows = pd.DataFrame({"set": obs[name].array, "group": label.array}).dropna().astype(str)
        pairs = rows.drop_duplicates()
        is_nested = pairs["set"].is_unique and len(rows) - len(pairs) >= MIN_REPEATS
        sizes = pairs["group"].value_counts()
        if is_nested and len(sizes) > 1 and sizes.min() >= MIN_LIKELY_SUBJECTS:
            n_sets[name] = len(pairs)
    return sorted(n_sets, key=n_sets.__getitem__)


def _finite(column: pd.Series) -> np.ndarray:
    values = column.to_numpy(dtype=float, na_value=np.nan)
    if np.isinf(values).any():
        raise InputError(f"{column.name!r} is infinite for the samples {examples(column.index[np.isinf(values)])}.")
    return values


def subject_codes(subject: pd.Series) -> np.ndarray:
    """Return codes from 0 on. Spaces around a name do not make it another subject."""
    if subject.isna().any():
        raise InputError(f"{subject.name!r} is missing for the samples {examples(subject.index[subject.isna()])}.")
    if subject.nunique() < MIN_SUBJECTS_PER_GROUP:
        raise InputError(f"All samples have the same {subject.name!r}, and a test needs several subjects.")
    return pd.factorize(subject.astype(str).str.strip())[0]


def _groups(label: pd.Series, subjects: np.ndarray, reference: object) -> tuple[list[str], np.ndarray]:
    levels = list(label.astype("category").cat.remove_unused_categories().cat.categories)
    if len(levels) > MAX_GROUPS:
        raise InputError(
            f"{label.name!r} has {len(levels):,} groups, and the limit is {MAX_GROUPS}. If it is a measurement, "
            "convert it with pandas.to_numeric()."
        )
    if reference is not None:
        if reference not in levels:
            raise InputError(f"{label.name!r} has no group {reference!r}. Its groups are {examples(levels, 20)}.")
        levels.sort(key=lambda level: level != reference)
    elif levels == sorted(levels, key=str):  # any other order was chosen by the user
        levels.sort(key=lambda level: str(level).strip().lower() not in CONTROL_NAMES)
    codes = pd.Index(levels, dtype=object).get_indexer(label.astype(object))
    sizes = pd.Series(subjects).groupby(codes).nunique()
    if small := [levels[code] for code in sizes.index[sizes < MIN_SUBJECTS_PER_GROUP]]:
        raise InputError(
            f"The groups {examples(small)} of {label.name!r} have only one sample or subject, so their variation is "
            "unknown. Merge them with another group, or set their label to missing."
        )
    return [str(level) for level in levels], codes


def _code_covariate(column: pd.Series) -> np.ndarray:
    """Return indicators or a standard score. A gap gets an indicator of its own, so that no sample is lost."""
    if not is_number(column):
        codes, levels = pd.factorize(column, use_na_sentinel=False)
        return codes[:, None] == np.arange(1, len(levels))
    values = _finite(column)
    scores = np.nan_to_num((values - np.nanmean(values)) / np.nanstd(values))
    return np.column_stack([scores, np.isnan(values)]) if np.isnan(values).any() else scores
