"""A table before and after imputation."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from scipy.cluster import hierarchy

from taxavi._core.errors import InputError
from taxavi.pl._figure import COLOURS, LIGHT_GREY, Drawn, Panels, draw_box, finish, get_panels, name_rows, side_legend
from taxavi.pl._labels import plain, taxon_labels
from taxavi.pl._samples import get_shares, group_rows, most_abundant

Layers: TypeAlias = str | Sequence[str | None] | None

MAX_SAMPLES = 2000  # clustering is quadratic, and a panel has fewer pixels than this
MAX_NAMED_TAXA = 60


def heatmap(
    adata: AnnData, layers: Layers = (None, "imputed"), *, n_taxa: int = 40, ax: Panels = None, show: bool | None = None
) -> Drawn:
    """Show tables side by side as heat maps of proportions, with samples and taxa clustered alike in all.

    The order comes from the last table. Zeros are white, and missing cells grey. Of more than 2,000 samples, an evenly
    spaced 2,000 are shown.

    Parameters
    ----------
    adata
        Samples by taxa.
    layers
        One panel for each. ``None`` stands for ``X``.
    n_taxa
        How many of the most abundant taxa to show. Up to 60 are named.
    ax, show
        As for :func:`history`.

    Examples
    --------
    >>> import taxavi as tx
    >>> axes = tx.pl.heatmap(tx.datasets.simulate_table(), [None, "complete"], show=False)
    """
    rows = np.unique(np.linspace(0, adata.n_obs - 1, MAX_SAMPLES).round().astype(int))
    tables, taxa, floor = _common_taxa(adata[rows], layers, n_taxa)
    logs = np.log(np.nan_to_num(list(tables.values())[-1]) + floor)
    sample_order, taxon_order = _cluster(logs), _cluster(logs.T)
    colours = colormaps["viridis_r"].with_extremes(under="white", bad=LIGHT_GREY)
    axes = get_panels(ax, len(tables), size=(3.6, _height(len(taxa))), margin=3)
    for panel, (title, shares) in zip(axes, tables.items(), strict=True):
        # A logarithmic scale takes zeros for missing values, so they are put below its range instead.
        cells = np.where(shares == 0, floor / 2, shares.clip(min=floor))[sample_order][:, taxon_order].T
        image = panel.imshow(cells, cmap=colours, norm=LogNorm(floor, 1), aspect="auto", interpolation="none")
        panel.set(title=title, xlabel=f"{len(rows):,} samples", xticks=[], yticks=[])
        panel.spines[:].set_visible(True)
    _name_taxa(axes[0], taxa[taxon_order], adata)
    axes[0].figure.colorbar(image, ax=axes, label="Proportion (white: zero)", shrink=0.6)
    return finish(axes, ax, show)


def correlation(
    adata: AnnData, layers: Layers = (None, "imputed"), *, n_taxa: int = 30, ax: Panels = None, show: bool | None = None
) -> Drawn:
    """Show the Pearson correlations between the log proportions of taxa, clustered by the first table.

    A model fills a cell from the other taxa, so imputing tends to strengthen correlations. Use this plot to see by how
    much, not to infer a network. The arguments are those of :func:`heatmap`.

    Examples
    --------
    >>> import taxavi as tx
    >>> axes = tx.pl.correlation(tx.datasets.simulate_table(), [None, "complete"], show=False)
    """
    tables, taxa, floor = _common_taxa(adata, layers, n_taxa)
    matrices = [pd.DataFrame(np.log(shares + floor)).corr().to_numpy() for shares in tables.values()]
    order = _cluster(np.nan_to_num(matrices[0]))
    colours = colormaps["RdBu_r"].with_extremes(bad=LIGHT_GREY)
    side = _height(len(taxa))
    axes = get_panels(ax, len(tables), size=(side - 0.6, side), margin=3)
    for panel, title, matrix in zip(axes, tables, matrices, strict=True):
        image = panel.imshow(matrix[order][:, order], cmap=colours, vmin=-1, vmax=1, interpolation="none")
        panel.set(title=title, xlabel="The same taxa, in the same order", xticks=[], yticks=[])
        panel.spines[:].set_visible(True)
    _name_taxa(axes[0], taxa[order], adata)
    axes[0].figure.colorbar(image, ax=axes, label="Correlation of log proportions", shrink=0.6)
    return finish(axes, ax, show)


def alpha_diversity(
    adata: AnnData,
    layers: Layers = (None, "imputed"),
    *,
    metric: str = "shannon",
    groupby: str | None = None,
    ax: Panels = None,
    show: bool | None = None,
) -> Drawn:
    """Compare the diversity of the samples between tables, as box plots.

    Parameters
    ----------
    adata
        Samples by taxa. It is not changed.
    layers
        One box for each. ``None`` stands for ``X``.
    metric
        As for :func:`taxavi.tl.alpha_diversity`.
    groupby
        A column of ``obs``, for a set of boxes for each of its values.
    ax, show
        As for :func:`history`.

    Examples
    --------
    >>> import taxavi as tx
    >>> ax = tx.pl.alpha_diversity(tx.datasets.simulate_table(), [None, "complete"], groupby="group", show=False)
    """
    from taxavi.tl._diversity import get_alpha_diversity  # scikit-bio is slow to import.

    tables = {title: get_alpha_diversity(adata, metric, layer) for layer, title in _titles(layers).items()}
    groups = group_rows(adata, groupby)
    (panel,) = axes = get_panels(ax, size=(max(2.5, 0.55 * len(groups) * len(tables)), 3.2), margin=2)
    width, boxes = 0.8 / len(tables), {}
    for index, (title, values) in enumerate(tables.items()):
        for place, rows in enumerate(groups.values()):
            position = place - 0.4 + (index + 0.5) * width
            boxes[title] = draw_box(panel, values[rows], position, COLOURS[index % len(COLOURS)], 0.8 * width)
    panel.set_xticks(range(len(groups)), [f"{name}\nn = {len(rows):,}" for name, rows in groups.items()])
    panel.set(xlim=(-0.6, len(groups) - 0.4), xlabel=plain(groupby or ""))
    panel.set_ylabel(f"Alpha diversity ({metric.replace('_', ' ')})")
    side_legend(panel, list(boxes.values()), list(boxes))
    return finish(axes, ax, show)


def _titles(layers: Layers) -> dict[str | None, str]:
    names = [layers] if layers is None or isinstance(layers, str) else layers
    if not names:
        raise InputError("Name at least one layer, or None for X.")
    return {layer: plain(layer or "observed") for layer in names}


def _common_taxa(adata: AnnData, layers: Layers, n_taxa: int) -> tuple[dict[str, np.ndarray], pd.Index, float]:
    """Return each table's proportions of the first one's commonest taxa, those taxa, and a stand-in for zero."""
    tables = {title: get_shares(adata, layer) for layer, title in _titles(layers).items()}
    first = next(iter(tables.values()))
    columns = most_abundant(first, n_taxa)
    smallest = np.where(first > 0, first, np.inf).min(axis=1)
    floor = float(np.quantile(smallest[np.isfinite(smallest)], 0.1)) / 2
    return {title: shares[:, columns] for title, shares in tables.items()}, adata.var_names[columns], floor


def _cluster(rows: np.ndarray) -> np.ndarray:
    return hierarchy.leaves_list(hierarchy.linkage(rows, "ward")) if len(rows) > 2 else np.arange(len(rows))


def _height(n_taxa: int) -> float:
    return max(3, 0.8 + 0.15 * n_taxa) if n_taxa <= MAX_NAMED_TAXA else 5


def _name_taxa(ax: Axes, taxa: pd.Index, adata: AnnData) -> None:
    if len(taxa) <= MAX_NAMED_TAXA:
        name_rows(ax, taxon_labels(taxa, adata))
    else:
        ax.set_ylabel(f"{len(taxa):,} taxa")
