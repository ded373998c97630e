"""What differs between groups, and what explains the variation."""

from itertools import cycle

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.lines import Line2D
from matplotlib.ticker import PercentFormatter

from taxavi._core.errors import InputError
from taxavi.pl._figure import (
    AREA_COLOURS,
    BLUE,
    COLOURS,
    GREY,
    LIGHT_GREY,
    MARKERS,
    Drawn,
    Panels,
    finish,
    get_panels,
    name_rows,
    require_columns,
    side_legend,
)
from taxavi.pl._labels import plain, taxon_labels
from taxavi.pl._samples import get_times

GROUP_PREFIX = "log2_fold_change_"


def differential_abundance(
    table: pd.DataFrame,
    *,
    adata: AnnData | None = None,
    n_taxa: int = 20,
    alpha: float = 0.05,
    ax: Panels = None,
    show: bool | None = None,
) -> Drawn:
    """Plot the fold changes of the taxa with the smallest p-values. Only those that pass ``alpha`` are filled.

    With more than two groups, each group's change from the reference has its own marker, and the q-value is for any
    difference.

    Parameters
    ----------
    table
        What :func:`taxavi.tl.differential_abundance` returned.
    adata
        The study, whose taxonomy gives names to IDs such as ``ASV12``.
    n_taxa
        How many taxa to show.
    alpha
        The false discovery rate.
    ax, show
        As for :func:`history`.

    Examples
    --------
    >>> import pandas as pd, taxavi as tx
    >>> columns = {"log2_fold_change": [2.0, -0.3], "pvalue": [0.001, 0.4], "qvalue": [0.002, 0.4]}
    >>> ax = tx.pl.differential_abundance(pd.DataFrame(columns, ["Blautia", "Dorea"]), show=False)
    """
    require_columns(table, ["log2_fold_change", "pvalue", "qvalue"], "tl.differential_abundance")
    top = _smallest(table["pvalue"].where(table["log2_fold_change"].notna()), n_taxa)
    shown = table.loc[top].sort_values("log2_fold_change", ascending=False)
    (panel,) = axes = get_panels(ax, size=(4, _height(len(shown))), margin=4)
    rows, is_found = np.arange(len(shown)), (shown["qvalue"] < alpha).to_numpy()
    panel.axvline(0, color=GREY, linewidth=0.8)
    by_group = shown.filter(regex=f"^{GROUP_PREFIX}")
    changes = shown[["log2_fold_change"]] if by_group.columns.empty else by_group
    panel.hlines(rows, changes.min(axis=1).clip(upper=0), changes.max(axis=1).clip(lower=0), LIGHT_GREY, zorder=0)
    keys = {}
    for column, colour, marker in zip(changes, cycle(COLOURS), cycle(MARKERS), strict=False):
        for chosen, fill in ((is_found, colour), (~is_found, "white")):
            panel.plot(changes[column][chosen], rows[chosen], marker, color=colour, markerfacecolor=fill)
        if column in by_group:
            keys[column.removeprefix(GROUP_PREFIX)] = Line2D([], [], color=colour, marker=marker, linestyle="")
    colour = GREY if keys else BLUE
    for label, fill in ((f"q < {alpha:g}", colour), (f"q ≥ {alpha:g}", "white")):
        keys[label] = Line2D([], [], color=colour, marker="o", markerfacecolor=fill, linestyle="")
    name_rows(panel, taxon_labels(shown.index, adata))
    panel.set_xlabel(_fold_change(table.attrs.get("reference")))
    panel.set_title(f"{(table['qvalue'] < alpha).sum():,} of {len(table):,} taxa differ", fontsize="medium")
    side_legend(panel, list(keys.values()), list(keys), framed=True)
    return finish(axes, ax, show)


def contrast(
    table: pd.DataFrame,
    *,
    adata: AnnData | None = None,
    n_taxa: int = 15,
    alpha: float = 0.05,
    ax: Panels = None,
    show: bool | None = None,
) -> Drawn:
    """Show the fold changes of the taxa with the smallest p-values over time. A star marks a q-value below ``alpha``.

    ``table`` is what :meth:`taxavi.MNLVAE.contrast` returned. Cells that could not be tested are grey. The other
    arguments are those of :func:`differential_abundance`.

    Examples
    --------
    >>> import pandas as pd, taxavi as tx
    >>> columns = {"log2_fold_change": [0.1, 2.0], "pvalue": [0.8, 0.001], "qvalue": [0.8, 0.002]}
    >>> ax = tx.pl.contrast(pd.DataFrame({"taxon": "Blautia", "time": [30, 90], **columns}), show=False)
    """
    require_columns(table, ["taxon", "time", "log2_fold_change", "pvalue", "qvalue"], "MNLVAE.contrast")
    taxa = _smallest(table.groupby("taxon", observed=True)["pvalue"].min(), n_taxa)
    cells = table.assign(time=get_times(table["time"])).drop_duplicates(["taxon", "time"])
    change, qvalue = (
        cells.pivot(index="taxon", columns="time", values=name).loc[taxa] for name in ("log2_fold_change", "qvalue")
    )
    (panel,) = axes = get_panels(ax, size=(min(1 + 0.5 * change.shape[1], 9), _height(len(taxa))), margin=3)
    limit = max(np.nanmax(np.abs(change)), 1)
    panel.set_facecolor(LIGHT_GREY)
    image = panel.imshow(change, cmap="RdBu_r", vmin=-1.15 * limit, vmax=1.15 * limit, aspect="auto")
    rows, columns = np.nonzero((qvalue < alpha).to_numpy())
    panel.plot(columns, rows, "*", color="white", markeredgecolor="black", markeredgewidth=0.6, markersize=10)
    is_date = change.columns.dtype.kind == "M"
    ticks = change.columns.strftime("%Y-%m-%d") if is_date else [f"{time:g}" for time in change.columns]
    step = -(-len(ticks) // 16)
    panel.set_xticks(range(0, len(ticks), step), ticks[::step], rotation=90 * is_date)
    name_rows(panel, taxon_labels(taxa, adata))
    panel.set_xlabel("Time")
    panel.set_title(f"★ q < {alpha:g}", fontsize="medium")
    panel.figure.colorbar(image, ax=panel, label=_fold_change(table.attrs.get("b"), table.attrs.get("a")))
    return finish(axes, ax, show)


def explained_variance(
    table: pd.DataFrame, *, adata: AnnData | None = None, n_taxa: int = 15, ax: Panels = None, show: bool | None = None
) -> Drawn:
    """Stack the shares of the variance, for all taxa together and for the taxa with the least noise.

    ``table`` is what :meth:`taxavi.MNLVAE.explained_variance` returned. The other arguments are those of
    :func:`differential_abundance`.

    Examples
    --------
    >>> import pandas as pd, taxavi as tx
    >>> table = pd.DataFrame({"time": [0.3, 0.6], "noise": [0.7, 0.4]}, ["overall", "Blautia"])
    >>> ax = tx.pl.explained_variance(table, show=False)
    """
    require_columns(table, ["noise"], "MNLVAE.explained_variance")
    by_taxon = table.drop(index="overall", errors="ignore")
    taxa = _smallest(by_taxon["noise"], n_taxa)
    shown = pd.concat([table[table.index == "overall"], by_taxon.loc[taxa]])
    (panel,) = axes = get_panels(ax, size=(4, _height(len(shown))), margin=3.8)
    starts, bars = shown.cumsum(axis=1) - shown, []
    for index, (term, colour) in enumerate(zip(shown, cycle(AREA_COLOURS), strict=False)):
        fill, hatch = (LIGHT_GREY, "") if term == "noise" else (colour, "//" * (index // len(AREA_COLOURS)))
        bars.append(panel.barh(range(len(shown)), shown[term], left=starts[term], color=fill, hatch=hatch))
    name_rows(panel, ["All taxa"] * (len(shown) - len(taxa)) + taxon_labels(taxa, adata))
    panel.set(xlim=(0, 1), xlabel="Share of the variance of log abundance")
    panel.xaxis.set_major_formatter(PercentFormatter(1))
    side_legend(panel, bars, list(shown))
    return finish(axes, ax, show)


def _smallest(values: pd.Series, n_taxa: int) -> pd.Index:
    if n_taxa < 1 or values.isna().all():
        raise InputError("There is nothing to plot: n_taxa is below 1, or no taxon has a result.")
    return values.dropna().nsmallest(n_taxa).index


def _fold_change(reference: object, group: object = None) -> str:
    """Name the axis, with the direction of the comparison if the table records it."""
    direction = "" if reference is None else f"{'' if group is None else f' of {group}'} over {reference}"
    return rf"$\log_2$ fold change{plain(direction)}"


def _height(n_rows: int) -> float:
    return 1.3 + 0.2 * n_rows
