"""The public function: from a trained model and a label to a table of findings."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from anndata import AnnData

from taxavi._core.cells import get_dense
from taxavi._core.errors import InputError, examples
from taxavi._core.log import logger
from taxavi._core.memory import check_memory
from taxavi.tl._differential._compare import compare
from taxavi.tl._differential._depth import match_depths
from taxavi.tl._differential._design import Design, batch_columns, likely_subjects
from taxavi.tl._differential._scores import pool

if TYPE_CHECKING:
    from taxavi.model._imputation import ImputingModel

MIN_CARRIERS = 3
BYTES_PER_CELL = 200  # besides the draws


def differential_abundance(
    model: "ImputingModel",
    key: str,
    *,
    adata: AnnData | None = None,
    reference: object = None,
    covariates: Sequence[str] | None = None,
    adjust_for_batch: bool = True,
    subject_key: str | None = None,
    independent: bool = False,
    n_draws: int = 20,
    seed: int = 0,
) -> pd.DataFrame:
    """Test which taxa differ between groups, relative to the taxa that do not.

    Reads stay as they are. Zeros are replaced by posterior draws that know nothing of the label, and a linear model is
    pooled over the draws. If the groups differ in depth, the draws are random thinnings to a common depth instead, and
    zeros stay zero. :doc:`/trust` has the method and its limits.

    Parameters
    ----------
    model
        A trained :class:`~taxavi.MbVDiT` or :class:`~taxavi.MNLVAE`.
    key
        The column of ``obs`` with two or more groups. A numeric column with more than two values is tested for a
        trend. Samples without a value, or without reads, are left out, and the log says so.
    adata
        The table; by default the one that the model was built on.
    reference
        The group that the others are compared with. By default it is one with a name such as ``control``, ``healthy``
        or ``placebo``, or else the first category.
    covariates
        Columns of ``obs`` to adjust for.
    adjust_for_batch
        Whether to adjust, as well, for the model's ``batch_key`` and the cohorts of :func:`taxavi.pp.concat`.
    subject_key
        The column that says which samples come from one subject, cage or family; by default the model's. Failing
        that, a column that splits every group into sets of several samples is taken for it, with a warning, since
        repeated samples that count as independent make false findings.
    independent
        ``True`` says that no such column names subjects.
    n_draws
        The number of draws to pool.
    seed
        For the thinning. The posterior draws follow the model's seed.

    Returns
    -------
    One row for each taxon, with ``log2_fold_change`` (over the reference, or for each unit of a numeric label),
    ``pvalue``, ``qvalue`` (Benjamini-Hochberg) and ``prevalence``. With more than two groups the p-value is for any
    difference, each group has a column ``log2_fold_change_<group>``, and ``log2_fold_change`` is the largest. A taxon
    that fewer than three samples carry, or that a group did not measure, has p = 1 and no fold change.
    ``attrs`` holds the ``key`` and the ``reference``.

    Examples
    --------
    >>> import taxavi as tx
    >>> adata = tx.datasets.simulate_table(n_samples=80, n_taxa=40, changed_share=0.1)
    >>> model = tx.MbVDiT(adata)
    >>> model.train(enable_progress_bar=False)
    >>> result = tx.tl.differential_abundance(model, "group", reference="control")
    >>> found = result[result["qvalue"] < 0.05]
    """
    if not hasattr(model, "schema"):
        raise InputError(f"Expected a trained MbVDiT or MNLVAE, got {type(model).__name__}.")
    if n_draws < 2:
        raise InputError(f"n_draws must be at least 2, not {n_draws}.")
    prepared = model._prepare(adata)
    advice = "Leave out rare taxa with taxavi.pp.filter_taxa(), or lower n_draws."
    check_memory(prepared.adata.shape, bytes_per_cell=BYTES_PER_CELL + 4 * n_draws, advice=advice)
    reads = get_dense(prepared.adata, model.schema.fields.layer) / prepared.unit[:, None]
    options = reference, covariates, subject_key, independent, adjust_for_batch
    rows, design = read_design(model, adata, key, (reads > 0).any(1), *options)
    reads = reads[rows]

    rng = np.random.default_rng(seed)
    thinning = match_depths(reads, design, rng)
    if thinning is None:
        # Any covariate might stand in for the label, so the draws get none.
        draws = model.sample(adata, n_draws=n_draws, ignore=[covariate.name for covariate in model.schema.covariates])
        scores = pool(_completed(reads, draws, rows))
    else:
        floor = f", and counts below {thinning.floor} are dropped" if thinning.floor > 1 else ""
        logger.info(f"The groups differ in depth, so samples keep {thinning.kept.mean():.0%} of their reads{floor}.")
        scores = pool((thinning.apply(reads, rng) for _ in range(n_draws)), floor=thinning.floor)
        # The spread over thinnings is of our own making, and has been averaged away.
        scores = [score._replace(variance=np.zeros_like(score.variance)) for score in scores]

    carriers = (reads > 0).sum(0)
    result = compare(scores, design, carriers >= MIN_CARRIERS)
    result.insert(3, "prevalence", carriers / np.maximum((~np.isnan(reads)).sum(0), 1))
    meaning = f"{examples(design.levels[1:])} over {design.levels[0]!r}" if design.levels else "for each unit of it"
    n_found = (result["qvalue"] < 0.05).sum()
    logger.info(f"{n_found:,} of {len(result):,} taxa differ by {key!r} at q < 0.05. Fold changes are {meaning}.")
    result.attrs = {"key": key, "reference": design.levels[0] if design.levels else None}
    return result.set_axis(prepared.adata.var_names)


def read_design(
    model: "ImputingModel",
    adata: AnnData | None,
    key: str,
    has_reads: np.ndarray,
    reference: object,
    covariates: Sequence[str] | None,
    subject_key: str | None,
    independent: bool = False,
    adjust_for_batch: bool = True,
) -> tuple[np.ndarray, Design]:
    """Return which samples take part, and their design."""
    fields, data = model.schema.fields, model._data(adata)
    label = fields.column(data, key)
    rows = has_reads & label.notna().to_numpy()
    if not rows.all():
        logger.warning(f"Left out of the test, for lack of reads or of {key!r}: {examples(label.index[~rows])}.")
    covariates = [covariates] if isinstance(covariates, str) else list(covariates or ())
    if adjust_for_batch:
        batches = batch_columns(fields.counts_of(data), fields.batch_key, key)
        covariates += [name for name in batches if name not in covariates]
    if covariates:
        logger.info(f"Adjusting for {examples(covariates, 20)}.")

    def column(name: str) -> pd.Series:
        values = fields.column(data, name)[rows]
        return values.astype("category") if name in fields.categorical_keys else values

    subject_key = subject_key or fields.subject_key
    subject = column(subject_key) if subject_key else None
    obs = fields.counts_of(data).obs[rows]
    if subject is None and not independent and (suspects := likely_subjects(obs, label[rows])):
        logger.warning(
            f"Samples that share {suspects[0]!r} always share {key!r} too, so they count as one subject. "
            "If that is wrong, pass subject_key= or independent=True."
        )
        codes = pd.factorize(obs[suspects[0]])[0]
        subject = pd.Series(np.where(codes < 0, -1 - np.arange(len(codes)), codes))  # a gap is a subject of its own
    return rows, Design.of(column(key), [column(name) for name in covariates], subject, reference)


def _completed(reads: np.ndarray, draws: np.ndarray, rows: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the reads with each zero replaced by a draw, which is scaled from a share to reads by the seen taxa."""
    depth = np.nansum(reads, 1, keepdims=True)
    for draw in draws:
        shares = draw[rows]
        yield np.where(reads == 0, shares * depth / (shares * (reads > 0)).sum(1, keepdims=True), reads)
