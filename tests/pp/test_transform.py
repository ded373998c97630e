import numpy as np
import pytest
from anndata import AnnData
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy import sparse
from scipy.spatial.distance import pdist
from skbio.stats import composition

import taxavi as tx

COUNTS = arrays(float, array_shapes(min_dims=2, max_dims=2, min_side=2, max_side=7), elements=st.integers(0, 500))
seeded = settings(derandomize=True, max_examples=30, deadline=None, database=None)


def transformed(table, **options):
    adata = AnnData(table)
    tx.pp.clr(adata, **options)
    tx.pp.ilr(adata, **options)
    tx.pp.alr(adata, reference="1", **options)
    return adata


@seeded
@given(
    COUNTS.filter(lambda counts: counts.any(axis=1).all()),
    st.sampled_from([np.array, sparse.csr_matrix, sparse.csc_array]),
)
def test_log_ratios_equal_scikit_bio(counts, form):
    adata = transformed(form(counts), pseudocount=1)
    np.testing.assert_allclose(adata.layers["clr"], composition.clr(counts + 1), atol=1e-9)
    np.testing.assert_allclose(adata.obsm["X_alr"], composition.alr(counts + 1, 1), atol=1e-9)
    np.testing.assert_allclose(pdist(adata.obsm["X_ilr"]), pdist(adata.layers["clr"]), atol=1e-9)


@seeded
@given(COUNTS.filter(np.any), st.floats(1e-6, 1e6))
def test_default_pseudocount_suits_any_unit(counts, unit):
    np.testing.assert_allclose(transformed(counts * unit).layers["clr"], transformed(counts).layers["clr"], atol=1e-9)


@seeded
@given(COUNTS)
def test_proportions_sum_to_one_and_stay_sparse(counts):
    adata = AnnData(sparse.csr_matrix(counts))
    shares = tx.pp.relative_abundance(adata, copy=True).layers["relative_abundance"]
    np.testing.assert_allclose(shares.toarray() * counts.sum(1, keepdims=True), counts)
    assert "relative_abundance" not in adata.layers


def test_missing_cells_stay_missing():
    adata = transformed(np.array([[1, 4, 2, np.nan]]))
    tx.pp.relative_abundance(adata)
    np.testing.assert_allclose(adata.layers["relative_abundance"], [[1 / 7, 4 / 7, 2 / 7, np.nan]])
    np.testing.assert_allclose(adata.layers["clr"], np.log([[0.5, 2, 1, np.nan]]), atol=1e-12)
    np.testing.assert_allclose(adata.obsm["X_ilr"], [[np.nan, np.log(0.25) / np.sqrt(2), np.nan]])


def test_default_reference_is_the_most_prevalent_taxon():
    adata = tx.pp.alr(AnnData(np.array([[90.0, 1, 2], [0, 1, 2]])), copy=True)
    assert list(adata.obsm["X_alr"]) == ["0", "1"]


@pytest.mark.parametrize(
    ("row", "options"), [([1.0, 0], {"pseudocount": 0}), ([1.0, -1], {}), ([1.0, 2], {"reference": "z"})]
)
def test_bad_input(row, options):
    with pytest.raises(tx.InputError):
        tx.pp.alr(AnnData(np.array([row])), **options)


def test_a_sample_with_no_reads_has_no_log_ratios():
    adata = transformed(np.array([[1.0, 4], [0, 0]]))
    for ratios in (adata.layers["clr"], adata.obsm["X_ilr"], adata.obsm["X_alr"].to_numpy()):
        assert np.isnan(ratios).all(axis=1).tolist() == [False, True]
    np.testing.assert_allclose(adata.layers["clr"][0], np.log([0.5, 2]))


@pytest.mark.parametrize("form", [np.array, sparse.csr_matrix])
def test_the_input_is_untouched(form):
    counts = np.array([[1.0, 4, 0], [2, 1, 5]])
    adata = transformed(form(counts))
    tx.pp.relative_abundance(adata)
    np.testing.assert_array_equal(adata.to_df(), counts)


def test_a_dense_result_that_cannot_fit_is_refused():
    adata = AnnData(sparse.eye(400_000, format="csr"))
    for function in (tx.pp.clr, tx.pp.alr, tx.pp.ilr, tx.tl.beta_diversity):
        with pytest.raises(tx.InputError, match="GB are free"):
            function(adata)
