"""Abundances over time."""

import textwrap
from collections.abc import Sequence

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.ticker import FuncFormatter, PercentFormatter

from taxavi._core.errors import InputError, examples
from taxavi._core.table import get_column
from taxavi.pl._figure import AREA_COLOURS, BLUE, LIGHT_GREY, Drawn, Panels, finish, get_panels, side_legend
from taxavi.pl._labels import plain, taxon_labels
from taxavi.pl._samples import get_shares, get_times, group_rows, most_abundant

LINEAR_BELOW = 1e-4
TITLE_WIDTH = 34
N_BINS = 12
MIN_SAMPLES_PER_TIME = 3


def trajectory(
    forecast: AnnData,
    taxa: str | Sequence[str] | None = None,
    *,
    time_key: str,
    subject_key: str,
    subject: object = None,
    observed: AnnData | None = None,
    ax: Panels = None,
    show: bool | None = None,
) -> Drawn:
    """Plot one subject's forecast with its band, and the subject's real samples, with a panel for each taxon.

    The scale is logarithmic down to 0.01%, and linear from there to zero.

    Parameters
    ----------
    forecast
        What :meth:`taxavi.MNLVAE.predict` returned, best for many times.
    taxa
        By default the six most abundant in the forecast.
    time_key, subject_key
        Columns of ``obs``.
    subject
        Needed if the forecast is of several subjects.
    observed
        The study, from which the subject's samples are drawn as points. Its proportions are taken over the taxa of the
        forecast.
    ax, show
        As for :func:`history`.

    Examples
    --------
    >>> import pandas as pd, taxavi as tx
    >>> adata = tx.datasets.simulate_series(n_subjects=12, n_visits=5, n_taxa=20)
    >>> keys = {"time_key": "time", "subject_key": "subject"}
    >>> model = tx.MNLVAE(adata, **keys)
    >>> model.train(enable_progress_bar=False)
    >>> forecast = model.predict(pd.DataFrame({"subject": "S01", "time": range(0, 500, 10)}))
    >>> axes = tx.pl.trajectory(forecast, observed=adata, show=False, **keys)
    """
    if not {"lower", "upper"} <= set(getattr(forecast, "layers", ())):
        raise InputError("Expected what MNLVAE.predict returns, with the layers 'lower' and 'upper'.")
    subjects = get_column(forecast, subject_key).astype(str)
    name = str(subjects.iloc[0] if subject is None and subjects.nunique() == 1 else subject)
    if name not in set(subjects):
        raise InputError(f"Pass subject= as one of the forecast's subjects: {examples(subjects.unique())}.")
    forecast = forecast[(subjects == name).to_numpy()]
    forecast = forecast[np.argsort(get_times(get_column(forecast, time_key)))]
    times = get_times(forecast.obs[time_key])
    if taxa is None:
        taxa = list(forecast.var_names[most_abundant(np.asarray(forecast.X), 6)])
    taxa = [taxa] if isinstance(taxa, str) else list(taxa)
    if unknown := [taxon for taxon in taxa if taxon not in forecast.var_names]:
        raise InputError(f"The forecast has no taxa {examples(unknown)}. It has {examples(forecast.var_names)}.")
    seen = None if observed is None else _visits(observed, name, forecast.var_names, time_key, subject_key)

    axes = get_panels(ax, len(taxa), size=(3.2, 2.6), margin=1.4)
    for panel, taxon, label in zip(axes, taxa, taxon_labels(taxa, forecast), strict=True):
        mean, lower, upper = (forecast.to_df(layer)[taxon] for layer in (None, "lower", "upper"))
        band = f"{forecast.uns['interval']:.0%} interval" if "interval" in forecast.uns else "interval"
        panel.plot(times, mean, color=BLUE, marker="." if len(times) < 10 else "", label="mean")
        panel.fill_between(times, lower, upper, color=BLUE, alpha=0.2, label=band)
        if seen is not None:
            panel.plot(seen.index, seen[taxon], "o", color="black", markersize=3, label="observed", clip_on=False)
        panel.set_yscale("symlog", linthresh=LINEAR_BELOW, linscale=0.5)
        panel.yaxis.set_major_formatter(FuncFormatter(lambda share, _: f"{100 * share:g}%"))
        panel.set(ylim=(0, 1), ylabel="Proportion")
        panel.set_title(plain(textwrap.fill(label, TITLE_WIDTH)), fontsize="medium")
        _name_time(panel, times, time_key)
    side_legend(axes[-1], *axes[-1].get_legend_handles_labels(), title=name)
    return finish(axes, ax, show)


def composition(
    adata: AnnData,
    time_key: str,
    *,
    groupby: str | None = None,
    layer: str | None = None,
    n_taxa: int = 9,
    n_bins: int | None = None,
    ax: Panels = None,
    show: bool | None = None,
) -> Drawn:
    """Stack the mean proportions of the most abundant taxa over time.

    Parameters
    ----------
    adata
        A study, or a forecast. Use :func:`taxavi.pp.collapse` for a broader rank. A missing cell counts as zero.
    time_key
        A column of ``obs``.
    groupby
        A column of ``obs``, for a panel for each of its values.
    layer
        The layer to use in place of ``X``.
    n_taxa
        How many taxa to name, up to nine, as more colours cannot be told apart. The others are summed.
    n_bins
        A panel with more times than this is cut into as many periods, with about equal numbers of samples. By
        default that is 12, unless the times have three samples each on average: those of a schedule are all shown.
    ax, show
        As for :func:`history`.

    Examples
    --------
    >>> import taxavi as tx
    >>> axes = tx.pl.composition(tx.datasets.simulate_series(), "time", groupby="arm", show=False)
    """
    if n_taxa > len(AREA_COLOURS) or (n_bins is not None and n_bins < 2):
        raise InputError(f"n_taxa can be at most {len(AREA_COLOURS)}, and n_bins must be at least 2.")
    shares, times = get_shares(adata, layer), get_times(get_column(adata, time_key))
    columns = most_abundant(shares, n_taxa)
    is_usable = ~np.isnan(shares).all(axis=1) & pd.notna(times)
    groups, colours = group_rows(adata, groupby), [*AREA_COLOURS[: len(columns)], LIGHT_GREY]
    axes = get_panels(ax, len(groups), size=(3.8, 3.2), margin=2.2)
    for panel, (name, rows) in zip(axes, groups.items(), strict=True):
        rows = rows[is_usable[rows]]
        means = pd.DataFrame(np.nan_to_num(shares[rows][:, columns]))
        when = pd.Series(times[rows])
        limit = n_bins or (len(when) if len(when) >= MIN_SAMPLES_PER_TIME * when.nunique() else N_BINS)
        periods = when if when.nunique() <= limit else np.ceil(when.rank(pct=True) * limit)
        means, when = means.groupby(periods).mean(), when.groupby(periods).mean()
        stack = [*means.to_numpy().T, (1 - means.sum(axis=1)).clip(lower=0).to_numpy()]
        areas = panel.stackplot(when.to_numpy(), stack, colors=colours)
        if len(when) == 1:  # an area needs two times
            tops = np.cumsum(stack)
            panel.vlines(when.repeat(len(tops)), tops - np.ravel(stack), tops, colors=colours, linewidth=30)
        panel.set(title=f"{name} (n = {len(rows):,})", ylim=(0, 1), ylabel="Mean proportion")
        panel.yaxis.set_major_formatter(PercentFormatter(1))
        panel.margins(x=0)
        _name_time(panel, times, time_key)
    side_legend(axes[-1], areas[::-1], [*taxon_labels(adata.var_names[columns], adata), "other"][::-1])
    return finish(axes, ax, show)


def _visits(adata: AnnData, subject: str, taxa: pd.Index, time_key: str, subject_key: str) -> pd.DataFrame | None:
    """Return a subject's proportions, by time and taxon. A new subject has none."""
    rows = (get_column(adata, subject_key).astype(str) == subject).to_numpy()
    if not rows.any():
        return None
    visits = adata[rows, adata.var_names.isin(taxa)]
    shares = pd.DataFrame(get_shares(visits, None), get_times(get_column(visits, time_key)), visits.var_names)
    return shares.reindex(columns=taxa)


def _name_time(ax: Axes, times: np.ndarray, key: str) -> None:
    ax.set_xlabel(plain(key))
    if times.dtype.kind == "M":
        ax.xaxis.set_major_locator(locator := AutoDateLocator(minticks=3, maxticks=7))
        ax.xaxis.set_major_formatter(ConciseDateFormatter(locator))
