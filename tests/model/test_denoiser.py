import pickle

import numpy as np
import pytest
from scipy import sparse
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import cross_validate
from sklearn.pipeline import make_pipeline

import taxavi as tx


def test_each_fold_is_fitted_on_its_training_samples_alone():
    adata = tx.datasets.simulate_table(60, 30, dropout=0, changed_share=0.4, fold_change=8)
    pipeline = make_pipeline(tx.Denoiser("clr", max_epochs=2), RandomForestClassifier(random_state=0))
    result = cross_validate(
        pipeline, adata.to_df(), adata.obs["group"], cv=2, return_estimator=True, return_indices=True
    )
    assert result["test_score"].mean() > 0.7
    for fitted, rows in zip(result["estimator"], result["indices"]["train"], strict=True):
        np.testing.assert_array_equal(fitted[0].model_.adata.X, adata.X[rows])
        assert list(fitted[0].get_feature_names_out()) == list(adata.var_names)


def test_outputs_are_the_models_and_survive_pickling():
    counts = sparse.csr_array(tx.datasets.simulate_table(30, 10).X)
    denoiser = pickle.loads(pickle.dumps(tx.Denoiser(max_epochs=1).fit(counts)))
    np.testing.assert_array_equal(denoiser.transform(counts), denoiser.model_.denoise())
    assert (denoiser.set_params(output="imputed").transform(counts) != denoiser.model_.impute()).nnz == 0
    with pytest.raises(ValueError, match="10 features"):
        denoiser.transform(counts[:, :5])


def test_an_unknown_output_is_refused_before_training():
    with pytest.raises(tx.InputError, match="output must be one of"):
        tx.Denoiser("log").fit(np.ones((2, 2)))


def test_random_state_may_be_a_generator_as_in_scikit_learn():
    denoiser = tx.Denoiser(max_epochs=1, random_state=np.random.RandomState(0))
    counts = tx.datasets.simulate_table(20, 10).X
    assert denoiser.fit(counts).model_.settings["seed"] != denoiser.fit(counts).model_.settings["seed"]
