"""A whole case-control study: colorectal cancer in five cohorts (Wirbel et al. 2019), from files to figures.

python benchmarks/study_case_control.py [FOLDER]

It fails if a finding is lost. The tables and figures go to FOLDER, or else to a new temporary one.
"""

import sys
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import scanpy as sc
from _cohorts import folder_of
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import LeaveOneGroupOut, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import taxavi as tx

KNOWN_GENERA = {"Fusobacterium", "Parvimonas", "Peptostreptococcus", "Porphyromonas"}
QUIET = {"enable_progress_bar": False}

source = folder_of("crc_five_cohorts")
out = Path(sys.argv[1] if len(sys.argv) > 1 else tempfile.mkdtemp())
out.mkdir(exist_ok=True)

# Each cohort arrives with its own filter, so each lacks taxa that the others have.
whole = tx.read(source / "counts.tsv.gz", metadata=source / "obs.tsv", taxonomy=source / "var.tsv")
cohorts = {study: whole[whole.obs["study"] == study].copy() for study in whole.obs["study"].unique()}
for cohort in cohorts.values():
    tx.pp.filter_taxa(cohort, min_prevalence=0.01)
adata = tx.pp.concat(cohorts, key="study")
tx.pp.filter_taxa(adata, min_prevalence=0.05)

model = tx.MbVDiT(adata, batch_key="study")
model.train(**QUIET)
adata.layers["imputed"], adata.layers["denoised"] = model.impute(), model.denoise()
seen = adata.X.nonzero()
assert (adata.layers["imputed"][seen] == adata.X[seen]).all()

# Which taxa differ? The oral anaerobes that mark this cancer should lead.
result = tx.tl.differential_abundance(model, "diagnosis", reference="control", covariates=["age", "sex", "bmi"])
leading = result.join(adata.var[["genus", "species"]]).nsmallest(20, "pvalue")
print(leading.to_string(float_format="{:.3g}".format))
assert set(leading.query("qvalue < 1e-3 and log2_fold_change > 1")["genus"]) >= KNOWN_GENERA
assert result["log2_fold_change"].abs().max() < np.log2(adata.X.sum(1).max())

# A map of the samples. No cohort may stand apart on it for the taxa that it did not measure.
tx.tl.alpha_diversity(adata)
tx.tl.beta_diversity(adata, "aitchison", layer="denoised")
adata.obsm["X_mbvdit"] = model.get_latent_representation()
separation = max(
    abs(roc_auc_score(adata.obs["study"] == study, axis) - 0.5) + 0.5
    for study in cohorts
    for axis in adata.obsm["X_pcoa"].T[:2]
)
print(f"The best AUC of the first two principal coordinates for a cohort: {separation:.2f}")
assert separation < 0.93

# Does a classifier carry over to a cohort that it has not seen?
shared = adata[:, adata.varm["measured"].all(axis=1)].X.toarray()
pseudocount = FunctionTransformer(lambda counts: (logs := np.log(counts + 0.5)) - logs.mean(1, keepdims=True))
aucs = {}
for name, clr in {"pseudocount": pseudocount, "Denoiser": tx.Denoiser("clr")}.items():
    pipeline = make_pipeline(clr, StandardScaler(), LogisticRegression(C=0.01))
    split = {"groups": adata.obs["study"], "cv": LeaveOneGroupOut()}
    aucs[name] = cross_val_score(pipeline, shared, adata.obs["diagnosis"], scoring="roc_auc", **split)
    print(f"AUC on each held-out cohort, {name}: {aucs[name].round(2)}, mean {aucs[name].mean():.3f}")
assert aucs["Denoiser"].mean() > max(0.75, aucs["pseudocount"].mean() - 0.03)

# Can the model be trusted on this table?
accuracy = tx.evaluate.imputation(adata, batch_key="study", **QUIET)
leakage = tx.evaluate.leakage(adata, "diagnosis", n_shuffles=1, batch_key="study", **QUIET)
print(accuracy.verdict, leakage.verdict, sep="\n")
assert accuracy.summary()["hidden values"]["RMSE"].idxmin() == "MbVDiT"
assert leakage.table["findings"].max() <= 5

model.save(out / "model", overwrite=True)
tx.write(adata, out / "study.h5ad")
tx.write(adata, out / "imputed.biom", layer="imputed")
leading.to_csv(out / "differences.csv")
again = tx.MbVDiT.load(out / "model", tx.read(out / "study.h5ad"))
np.testing.assert_allclose(again.denoise(), adata.layers["denoised"], rtol=1e-4)

figures = {
    "ordination": lambda: sc.pl.embedding(adata, "pcoa", color=["study", "diagnosis"], wspace=0.3, show=False),
    "diversity": lambda: tx.pl.alpha_diversity(adata, groupby="study", show=False),
    "tables": lambda: tx.pl.heatmap(adata, [None, "imputed", "denoised"], show=False),
    "differences": lambda: tx.pl.differential_abundance(result, adata=adata, show=False),
    "accuracy": lambda: tx.pl.evaluation(accuracy, show=False),
    "calibration": lambda: tx.pl.calibration(accuracy, show=False),
}
for name, draw in figures.items():
    draw()
    plt.savefig(out / f"{name}.png", bbox_inches="tight")
print(f"Every finding holds. The tables and figures are in {out}.")
