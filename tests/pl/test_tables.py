import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from anndata import AnnData
from scipy import sparse, stats

import taxavi as tx
from taxavi.pl._labels import taxon_labels


@pytest.fixture
def adata():
    adata = tx.datasets.simulate_table(30, 12)
    adata.X[:, 0] += 1  # no sample is empty
    adata.layers["complete"][:, 0] += 1
    adata.layers["imputed"] = sparse.csr_matrix(adata.layers["complete"])
    return adata


def row_names(ax):
    return [label.get_text() for label in ax.get_yticklabels()]


def test_heatmap_shows_the_same_cells_in_the_same_places(adata):
    before, after = tx.pl.heatmap(adata, show=False)
    taxa, seen = row_names(before), before.images[0].get_array()
    floor = before.images[0].norm.vmin
    assert (seen < floor).sum(axis=1).tolist() == (adata.to_df()[taxa] == 0).sum().tolist()
    assert (after.images[0].get_array()[seen >= floor] >= floor).all()
    shares = adata.to_df().div(adata.X.sum(1), axis=0)
    np.testing.assert_allclose(seen.max(axis=1), shares[taxa].max().clip(lower=floor / 2))


def test_missing_cells_and_empty_samples_are_not_drawn_as_zeros(adata):
    adata.X[0], adata.X[1, 3] = 0, np.nan
    ax = tx.pl.heatmap(adata, None, show=False)
    assert ax.images[0].get_array().mask.sum() == adata.n_vars + 1


def test_correlations_stand_under_the_right_names():
    rng = np.random.default_rng(0)
    adata = AnnData(rng.integers(1000, 2000, (40, 4)) * np.array([1.0, 9, 3, 5]))
    adata.X[:, 3] = 2 * adata.X[:, 0]
    ax = tx.pl.correlation(adata, [None], show=False)
    matrix = pd.DataFrame(ax.images[0].get_array(), row_names(ax), row_names(ax))
    assert matrix.loc["0", "3"] > 0.99
    assert matrix.loc["0", "1"] < 0


def test_alpha_diversity_draws_each_groups_median_and_changes_nothing(adata):
    ax = tx.pl.alpha_diversity(adata, groupby="group", show=False)
    heights = [line.get_ydata()[0] for line in ax.lines if len(line.get_ydata()) == 2]
    for layer in (None, "complete"):
        shannon = pd.Series(stats.entropy(adata.to_df(layer), axis=1), adata.obs_names)
        for median in shannon.groupby(adata.obs["group"], observed=True).median():
            assert np.isclose(heights, median).any()
    assert list(adata.obs) == ["group"]


def test_samples_without_a_group_are_shown(adata):
    adata.obs.iloc[:3, 0] = np.nan
    ax = tx.pl.alpha_diversity(adata, groupby="group", show=False)
    assert ax.get_xticklabels()[-1].get_text() == "unknown\nn = 3"


def test_ax_and_show_work_as_in_scanpy(adata, monkeypatch):
    shown = []
    monkeypatch.setattr(plt, "show", lambda: shown.append(True))
    _, axes = plt.subplots(1, 2)
    assert tx.pl.correlation(adata, ax=axes) == list(axes)
    assert not shown
    assert tx.pl.correlation(adata) is None
    assert shown
    with pytest.raises(tx.InputError, match="2 panels"):
        tx.pl.correlation(adata, ax=axes[0])


def test_names_are_not_read_as_formulas(adata):
    adata.var_names = [f"$\\nonsense{{{index}$" for index in range(adata.n_vars)]
    adata.obs["$^$"] = "$_$"
    tx.pl.heatmap(adata, show=False)[0].figure.draw_without_rendering()
    tx.pl.alpha_diversity(adata, groupby="$^$", show=False).figure.draw_without_rendering()


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"layers": "typo"}, "no layer 'typo'"), ({"layers": []}, "at least one"), ({"n_taxa": 0}, "n_taxa")],
)
def test_bad_arguments_are_named(adata, options, cause):
    with pytest.raises(tx.InputError, match=cause):
        tx.pl.heatmap(adata, **options)


def test_taxon_labels_are_short_and_distinct():
    ranks = {
        "k__Bacteria|g__Dorea|s__Dorea_longicatena": (None, None),
        "ac5402de1ddf427ab8d2b0a8a0a44f19": ("Escherichia", "coli"),
        "ASV12": ("Blautia", None),
        "Blautia obeum": ("Blautia", "obeum"),
        "f__A; g__Clostridium": (None, None),
        "f__B; g__Clostridium": (None, None),
        "OTU_7": (None, None),
        "ref_mOTU_v2_0776": ("Dorea", None),
        "cluster_of_run_seven_0042": ("Dorea", None),
    }
    adata = AnnData(var=pd.DataFrame(list(ranks.values()), list(ranks), ["genus", "species"]))
    assert taxon_labels(ranks, adata) == [
        "Dorea longicatena",
        "Escherichia coli (ac5402d…)",
        "Blautia (ASV12)",
        "Blautia obeum",
        "Clostridium [1]",
        "Clostridium [2]",
        "OTU_7",
        "Dorea (ref_mOTU_v2_0776)",
        "Dorea (…en_0042)",
    ]
