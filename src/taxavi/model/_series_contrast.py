"""The table that ``MNLVAE.contrast`` returns."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch
from scipy import stats

from taxavi._core.errors import InputError, examples
from taxavi._core.log import logger
from taxavi.model._covariates import as_labels
from taxavi.model._series_inputs import Clock, read_times
from taxavi.module.mnlvae import MNLVAEModule, Visits
from taxavi.module.mnlvae._contrast import choose_knots, estimate_contrast


def contrast_table(
    module: MNLVAEModule,
    visits: Visits,
    taxa: list[str],
    groups: pd.Series,
    time: pd.Series,
    levels: tuple[object, object],
    times: Sequence[object] | None,
    interval: float,
) -> pd.DataFrame:
    """Compare two ``levels`` of ``groups``. ``groups`` and ``time`` are columns with one row for each visit."""
    if not 0 < interval < 1:
        raise InputError(f"interval must lie between 0 and 1, such as 0.95, not {interval}.")
    labels, (a, b) = as_labels(groups), as_labels(pd.Series(levels, dtype=object))
    if a == b or not {a, b} <= set(labels):
        raise InputError(
            f"Give two different values of {groups.name!r}, not {a!r} and {b!r}. "
            f"Its values are: {examples(sorted(labels.dropna().unique()), 20)}."
        )
    device = visits.samples.device
    is_used = labels.isin([a, b]).to_numpy() & (visits.samples.depth > 0).cpu().numpy()
    visits, time = visits[torch.tensor(is_used, device=device)], time[is_used]
    is_a = torch.tensor((labels == a).to_numpy()[is_used], device=device)
    knots = choose_knots(visits.design, is_a)
    if not len(knots):
        raise InputError(
            f"{a!r} and {b!r} are never sampled in the same period, so {groups.name!r} cannot be told from time. "
            "To compare before with during, use taxavi.tl.differential_abundance()."
        )

    clock = Clock(*module.clock.tolist())
    if times is None:
        shown = time.iloc[(visits.design.time[:, None] == knots).int().argmax(0).cpu().numpy()]
    else:
        shown = pd.Series([times] if pd.api.types.is_scalar(times) else list(times), name="times")
    change, error, freedom = (
        part.cpu().numpy()
        for part in estimate_contrast(module, visits, str(groups.name), is_a, knots, clock.encode(shown).to(device))
    )
    is_known = ~np.isnan(change).all(1)
    if times is None and is_known.any():
        shown, change, error, freedom = (part[is_known] for part in (shown, change, error, freedom))
    elif not is_known.all():
        logger.warning(
            f"At the times {examples(shown[~is_known])}, a group has fewer than two subjects or is "
            "no longer or not yet sampled, so the results are NaN."
        )

    # A taxon that is zero throughout has no change and no error.
    pvalue = 2 * stats.t.sf(np.abs(change) / np.maximum(error, 1e-6), freedom).ravel()
    qvalue, is_tested = np.full_like(pvalue, np.nan), ~np.isnan(pvalue)
    qvalue[is_tested] = stats.false_discovery_control(pvalue[is_tested])
    margin = error * stats.t.ppf((1 + interval) / 2, freedom)
    numbers, is_date = read_times(shown)
    if not pd.api.types.is_numeric_dtype(shown) and shown.dtype.kind not in "mM":
        shown = pd.Series(pd.to_datetime(numbers, unit="D").round("s") if is_date else numbers)
    columns = {"log2_fold_change": change, "lower": change - margin, "upper": change + margin}
    table = pd.DataFrame(
        {
            "taxon": np.tile(taxa, len(shown)),
            "time": shown.repeat(len(taxa)).to_numpy(),
            **{name: values.ravel() for name, values in columns.items()},
            "pvalue": pvalue,
            "qvalue": qvalue,
        }
    )
    table.attrs = {"key": groups.name, "a": a, "b": b}
    return table
