import numpy as np
import pytest

import taxavi as tx


def test_dropout_removes_the_stated_share_of_cells():
    adata = tx.datasets.simulate_table(dropout=0.3)
    complete = adata.layers["complete"]
    assert ((complete == adata.X) | (adata.X == 0)).all()
    assert (adata.X[complete > 0] == 0).mean() == pytest.approx(0.3, abs=0.02)
    assert not complete[adata.layers["composition"] == 0].any()


def test_the_stated_effect_is_in_the_cases_only():
    changed, unchanged = (tx.datasets.simulate_table(changed_share=0.1, fold_change=fold) for fold in (4, 1))
    expected = unchanged.layers["composition"] * 2 ** np.outer(
        changed.obs["group"] == "case", changed.var["log2_fold_change"]
    )
    np.testing.assert_allclose(changed.layers["composition"], expected / expected.sum(axis=1, keepdims=True))
    assert (changed.var["log2_fold_change"].abs() == 2).sum() == 10


def test_an_impossible_table_is_refused():
    with pytest.raises(tx.InputError):
        tx.datasets.simulate_table(dropout=1)
