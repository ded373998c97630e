"""The closed forms against brute force, and the promise that no message sees its own cell."""

import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge

import taxavi as tx
from taxavi.messages import Cells, TableMessages, _factor, _linear, select_covariates
from taxavi.nn import Batch, CovariateShape, seeded


def cells_of(counts, *covariates):
    counts = torch.as_tensor(counts).float()
    known = torch.ones_like(counts).bool()
    return Cells.of(
        Batch(counts, known, known, tuple(torch.tensor(np.asarray(c)).float()[:, None] for c in covariates))
    )


def test_factor_formula_equals_conditioning_a_dense_gaussian():
    rng = np.random.default_rng(0)
    loadings, noise, mean = rng.normal(size=(7, 3)), rng.uniform(0.2, 1, 7), rng.normal(size=7)
    seen = rng.random((5, 7)) < 0.6
    levels = rng.normal(size=(5, 7)) * seen
    got = _factor.leave_one_out(*map(torch.tensor, (levels, seen.astype(float), mean, loadings, noise)))
    covariance = loadings @ loadings.T + np.diag(noise)
    for row, taxon in np.ndindex(5, 7):
        given = seen[row] & (np.arange(7) != taxon)
        weights = np.linalg.solve(covariance[np.ix_(given, given)], covariance[given, taxon])
        assert got[0][row, taxon] == pytest.approx(mean[taxon] + weights @ (levels[row] - mean)[given])
        assert got[1][row, taxon] == pytest.approx(covariance[taxon, taxon] - weights @ covariance[given, taxon])


@pytest.mark.parametrize("dropped", [[], [4, 5]])
@pytest.mark.parametrize("masked", [False, True])
def test_linear_formula_equals_refitting_a_ridge_for_every_cell(dropped, masked):
    table = np.random.default_rng(0).normal(size=(9, 6))
    training = table[:7].copy()
    table[:, 1] *= not masked
    precision = torch.tensor(np.linalg.inv(training.T @ training + 2 * np.eye(6)))
    precision = _linear.marginalise(precision, torch.tensor(dropped).long())
    got = _linear.leave_one_out(torch.tensor(table), precision, torch.tensor(np.pad(training, ((0, 2), (0, 0)))))
    for row, taxon in np.ndindex(9, 4):
        others, rows = np.setdiff1d(range(6), [taxon, *dropped]), np.setdiff1d(range(7), row)
        ridge = Ridge(2, fit_intercept=False).fit(training[np.ix_(rows, others)], training[rows, taxon])
        assert got[row, taxon] == pytest.approx(ridge.predict(table[[row]][:, others])[0])


def test_factor_model_recovers_low_rank_levels():
    rng = np.random.default_rng(0)
    signal = 6 + rng.normal(size=(200, 2)) @ rng.normal(size=(2, 40))
    counts = np.expm1((signal + rng.normal(0, 0.3, signal.shape)).clip(1)) * (rng.random(signal.shape) < 0.5)
    message = _factor.FactorMessage()
    with seeded(0):
        message.fit(cells_of(counts))
    mean, log_variance = message(cells_of(counts))
    assert (mean.numpy() - signal).std() < 0.25
    assert log_variance.exp().sqrt().median() == pytest.approx(0.35, abs=0.1)


def test_changing_a_cell_of_a_new_sample_leaves_its_messages_alone():
    counts = tx.datasets.simulate_table(70, 24).X
    messages = TableMessages([])
    with seeded(0):
        messages.fit(cells_of(counts[:60]), cells_of(counts[:60]))
    before = cells_of(counts[60:])
    for taxon in (0, 11):
        changed = counts[60:].copy()
        changed[:, taxon] = np.where(changed[:, taxon] > 0, 0, 700)
        after = cells_of(changed)._replace(fingerprint=before.fingerprint)
        old, new = (torch.stack(messages(cells)) for cells in (before, after))
        torch.testing.assert_close(new[..., taxon], old[..., taxon], atol=2e-3, rtol=1e-3)
        assert not torch.allclose(new, old, atol=0.1)


def test_no_message_predicts_its_own_training_cell_in_pure_noise():
    rng = np.random.default_rng(0)
    cells = cells_of(rng.integers(1, 300, (40, 300)) * (rng.random((40, 300)) < 0.5))
    messages = TableMessages([])
    with seeded(0):
        messages.fit(cells, cells)
    for index, message in enumerate(messages(cells)):
        if message.std() > 1e-4:
            assert abs(np.corrcoef(message.flatten(), cells.levels.flatten())[0, 1]) < 0.05, index


def test_only_the_covariate_with_an_effect_is_selected():
    adata = tx.datasets.simulate_table(150, 40, depth=300, dropout=0, changed_share=0.3)
    rng = np.random.default_rng(0)
    cells = cells_of(
        adata.X, rng.integers(2, size=150), (adata.obs["group"] == "case").to_numpy(), rng.normal(size=150)
    )
    shapes = [CovariateShape("coin", True, 2), CovariateShape("group", True, 2), CovariateShape("noise", False, 1)]
    assert select_covariates(cells, shapes).tolist() == [False, True, False]
