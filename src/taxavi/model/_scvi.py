"""The tie to scvi-tools. Every use of its private names is in this file."""

import warnings
from pathlib import Path
from typing import Any

import pandas as pd
import rich.pretty  # noqa: F401  (scvi-tools' view_anndata_setup uses it without importing it)
from anndata import AnnData
from scipy import sparse
from scvi import REGISTRY_KEYS
from scvi.data import AnnDataManager, fields
from scvi.model.base import BaseModelClass

from taxavi.model._covariates import Category, Number
from taxavi.model._fields import Data
from taxavi.model._schema import Prepared, Schema
from taxavi.model._storage import read_model


class ScviModel(BaseModelClass):
    """A ``BaseModelClass`` that leaves the user's data alone.

    scvi-tools writes codes and identifiers into the AnnData that it registers, and keeps it in stores on the class.
    Two models on one AnnData then disturb each other, and no data is ever freed. Here each model registers a private
    AnnData of its own, which only the model refers to.
    """

    def _register(self, data: Data | None, schema: Schema, prepared: Prepared | None) -> None:
        manager = _make_manager(type(self).__name__, schema, prepared)
        BaseModelClass.__init__(self, registry=manager.registry)
        self._adata, self._adata_manager = data, manager

    def get_anndata_manager(self, adata: Data | None = None, required: bool = False) -> AnnDataManager:
        """Return the manager that describes the training data."""
        return self._adata_manager

    def deregister_manager(self, adata: Data | None = None) -> None:
        """Do nothing: no store holds this model's data."""

    @staticmethod
    def load_registry(dir_path: str | Path) -> dict[str, Any]:
        """Return the class name and the setup arguments of a saved model."""
        manifest, _ = read_model(Path(dir_path))
        return {"model_name": manifest["model"], "setup_args": manifest["schema"]["fields"]}

    @staticmethod
    def view_setup_args(dir_path: str | Path) -> None:
        """Print the setup arguments of a saved model."""
        AnnDataManager.view_setup_method_args(ScviModel.load_registry(dir_path))

    def _validate_anndata(self, adata: Data | None = None, copy_if_view: bool = True) -> Data | None:
        # Tables are checked as they are read, by Schema.prepare.
        return self._adata if adata is None else adata


def _make_manager(model_name: str, schema: Schema, prepared: Prepared | None) -> AnnDataManager:
    # A model loaded without data registers one empty row, since scvi-tools refuses none.
    values = sparse.csr_matrix((1, len(schema.taxa)) if prepared is None else prepared.values)
    var_names = schema.taxa if prepared is None else prepared.adata.var_names
    obs = pd.DataFrame(index=pd.RangeIndex(values.shape[0]).astype(str))
    batch_key = schema.fields.batch_key if prepared else None
    categories, numbers = [], []
    for covariate, encoded in zip(schema.covariates, prepared.samples.covariates if prepared else (), strict=False):
        column = pd.Series(encoded[:, 0].numpy(), obs.index)
        if isinstance(covariate, Category):
            obs[covariate.name] = column.map(dict(enumerate(covariate.levels))).fillna("(unknown)")
            categories += [covariate.name] if covariate.name != batch_key else []
        elif isinstance(covariate, Number):
            obs[covariate.name] = column * covariate.scale + covariate.mean
            numbers.append(covariate.name)
    manager = AnnDataManager(
        fields=[
            fields.LayerField(REGISTRY_KEYS.X_KEY, None, is_count_data=False, correct_data_format=False),
            fields.CategoricalObsField(REGISTRY_KEYS.BATCH_KEY, batch_key),
            fields.CategoricalJointObsField(REGISTRY_KEYS.CAT_COVS_KEY, categories or None),
            fields.NumericalJointObsField(REGISTRY_KEYS.CONT_COVS_KEY, numbers or None),
        ],
        setup_method_args={"model_name": model_name, "setup_args": schema.fields.given()},
    )
    with warnings.catch_warnings():
        # Its advice on rare categories is about single cells, and these models cope with them.
        warnings.filterwarnings("ignore", message="Category .* has fewer than 3 cells")
        manager.register_fields(AnnData(values, obs=obs, var=pd.DataFrame(index=var_names)))
    return manager
