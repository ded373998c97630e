"""The posterior of a cell, against a simulation of the process that it describes."""

import numpy as np
import pytest
import torch
from scipy import stats

from taxavi.readout._draws import draw_rates
from taxavi.readout._posterior import CellForecast, CellPosterior
from taxavi.readout._rare import estimate_rare_odds

WEIGHTS, MEANS, SHAPES = np.array([0.5, 0.5]), np.array([0.6, 9.0]), np.array([1.5, 3.0])
PRESENT, DROPOUT = 0.6, 0.25
ZERO_CHANCES = stats.nbinom.pmf(0, SHAPES, SHAPES / (SHAPES + MEANS))
SEEN_WEIGHTS = WEIGHTS * (1 - ZERO_CHANCES)


def forecast(n_cells):
    def parts(values):
        return torch.tensor(values).float()[:, None, None].expand(-1, 1, n_cells)

    logit = torch.full((1, n_cells), PRESENT * SEEN_WEIGHTS.sum() * (1 - DROPOUT)).logit()
    weights = SEEN_WEIGHTS / SEEN_WEIGHTS.sum()
    return CellForecast(logit, torch.full_like(logit, 2), parts(np.log(weights)), parts(np.log(MEANS)), parts(SHAPES))


@pytest.fixture(scope="module")
def posterior():
    """Of a zero, a count of 2, and a missing cell."""
    counts, known = torch.tensor([[0.0, 2, 0]]), torch.tensor([[True, True, False]])
    return CellPosterior(forecast(3), counts, known, torch.tensor(DROPOUT))


@pytest.fixture(scope="module")
def process():
    rng = np.random.default_rng(0)
    part = rng.choice(2, 1_000_000, p=WEIGHTS)
    rate = rng.gamma(SHAPES[part], (MEANS / SHAPES)[part]) * (rng.random(len(part)) < PRESENT)
    complete = rng.poisson(rate)
    return rate, complete, complete * (rng.random(len(rate)) > DROPOUT), complete + rng.poisson(9 * rate)


def test_likelihood_equals_scipys_truncated_negative_binomial():
    counts = np.array([1, 2, 30, 400])
    expected = np.log(
        stats.nbinom.pmf(counts[:, None], SHAPES, SHAPES / (SHAPES + MEANS)) @ WEIGHTS / SEEN_WEIGHTS.sum()
    )
    got = forecast(4).log_likelihood(torch.tensor(counts[None]).float()).logsumexp(0)[0]
    np.testing.assert_allclose(got, expected, rtol=1e-4)


def test_probabilities_match_the_process(posterior, process):
    _, complete, counts, deeper = process
    expected_presence = [(deeper > 0)[counts == 0].mean(), 1, (deeper > 0).mean()]
    np.testing.assert_allclose(posterior.presence[0], expected_presence, atol=0.003)
    np.testing.assert_allclose(posterior.dropout[0], [(complete > 0)[counts == 0].mean(), 0, 0], atol=0.003)


def test_the_tables_tail_scales_the_odds_of_a_rare_taxon():
    counts, known = torch.tensor([[0.0, 2]]), torch.ones(1, 2, dtype=torch.bool)
    plain, raised = (
        CellPosterior(forecast(2), counts, known, torch.tensor(0.0), odds).presence[0] for odds in (1, 1.5)
    )
    assert (raised.logit() - plain.logit())[0].exp() == pytest.approx(1.5, rel=1e-3)


def test_a_log_series_needs_no_correction_and_a_threshold_lowers_the_odds():
    counts = torch.tensor(stats.logser.rvs(0.999, size=100_000, random_state=0)).float()
    assert estimate_rare_odds(counts) == pytest.approx(1, abs=0.05)
    assert estimate_rare_odds(counts[counts > 1]) < 0.5


def test_mean_rates_match_the_process(posterior, process):
    rate, _, counts, _ = process
    expected = [rate[counts == 0].mean(), rate[counts == 2].mean(), rate.mean()]
    np.testing.assert_allclose(posterior.mean_rate[0], expected, rtol=0.04)


def test_draws_match_the_process(posterior, process):
    rate, _, counts, _ = process
    draws = draw_rates(posterior, 5000, seed=0)[:, 0].numpy()
    assert stats.ks_2samp(draws[:, 1], rate[counts == 2]).statistic < 0.03
    assert (draws[:, 0] > 0.02).mean() == pytest.approx((rate[counts == 0] > 0.02).mean(), abs=0.02)


def test_joint_deviations_couple_taxa_and_keep_their_marginals(posterior):
    shared = torch.linspace(-9, 9, 2000)[:, None, None].expand(-1, 1, 3)
    alone, coupled = draw_rates(posterior, 2000, seed=0), draw_rates(posterior, 2000, seed=0, deviations=shared)
    assert torch.equal(alone.sort(0).values, coupled.sort(0).values)
    assert abs(stats.spearmanr(alone[:, 0, :2]).statistic) < 0.1 < 0.7 < stats.spearmanr(coupled[:, 0, :2]).statistic
