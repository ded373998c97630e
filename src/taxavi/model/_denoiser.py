"""MbVDiT as a scikit-learn transformer."""

from typing import Literal, Self

import numpy as np
from anndata import AnnData
from scipy import sparse
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from taxavi._core.errors import InputError
from taxavi._core.table import Matrix
from taxavi.model._mbvdit import MbVDiT

OUTPUTS = ("clr", "denoised", "imputed")


class Denoiser(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """Denoises a table inside a pipeline, so that cross-validation fits :class:`MbVDiT` on the training folds alone.

    It never sees ``y``.

    Parameters
    ----------
    output
        ``"denoised"`` and ``"imputed"`` are the results of :meth:`MbVDiT.denoise` and :meth:`MbVDiT.impute`. ``"clr"``
        is the centred log-ratio of the first, which suits most classifiers.
    max_epochs
        As for :meth:`MbVDiT.train`.
    random_state
        The model's seed. As elsewhere in scikit-learn, ``None`` or a generator draws one for each fit.

    Attributes
    ----------
    model_
        The trained :class:`MbVDiT`.

    Examples
    --------
    >>> import taxavi as tx
    >>> from sklearn.linear_model import LogisticRegression
    >>> from sklearn.pipeline import make_pipeline
    >>> adata = tx.datasets.simulate_table(60, 30, changed_share=0.3)
    >>> pipeline = make_pipeline(tx.Denoiser("clr"), LogisticRegression(max_iter=1000))
    >>> pipeline.fit(adata.X[:50], adata.obs["group"][:50]).predict(adata.X[50:]).shape
    (10,)
    """

    def __init__(
        self,
        output: Literal["clr", "denoised", "imputed"] = "denoised",
        *,
        max_epochs: int | None = None,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.output, self.max_epochs, self.random_state = output, max_epochs, random_state

    def fit(self, X: Matrix, y: object = None) -> Self:
        """Train on a table of samples by taxa: an array, a sparse matrix or a DataFrame."""
        if self.output not in OUTPUTS:
            raise InputError(f"output must be one of {OUTPUTS}, not {self.output!r}.")
        state = self.random_state
        seed = state if isinstance(state, int | np.integer) else check_random_state(state).randint(2**31 - 1)
        self.model_ = MbVDiT(self._as_anndata(X, reset=True), seed=int(seed))
        self.model_.train(self.max_epochs, enable_progress_bar=False)
        return self

    def transform(self, X: Matrix) -> Matrix:
        """Return the chosen output for a table with the training table's columns."""
        check_is_fitted(self)
        adata = self._as_anndata(X, reset=False)
        if self.output == "imputed":
            return self.model_.impute(adata)
        denoised = self.model_.denoise(adata)
        return denoised if self.output == "denoised" else np.log(denoised) - np.log(denoised).mean(1, keepdims=True)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = tags.input_tags.positive_only = True
        return tags

    def _as_anndata(self, X: Matrix, reset: bool) -> AnnData:
        table = validate_data(self, X, reset=reset, accept_sparse="csr", ensure_all_finite="allow-nan")
        return AnnData(sparse.csr_matrix(table) if sparse.issparse(table) else table)
