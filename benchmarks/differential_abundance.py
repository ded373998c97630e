"""Measure the validity and power of ``tl.differential_abundance`` beside its peers, on real cohorts.

Run ``python benchmarks/differential_abundance.py [COHORT ...] [--scenarios NAME ...] [--trials N]``.
"""

import argparse
import logging
from collections.abc import Iterator
from unittest import mock

import numpy as np
import pandas as pd
from _cohorts import load
from anndata import AnnData
from scipy import stats
from skbio.stats.composition import ancombc, dirmult_ttest

import taxavi as tx

COHORTS = ("adenoma_metabolome", "diabimmune_three_country", "ecam")
MAX_SAMPLES = 240
SHALLOW_READS = 1000
QVALUE = 0.05
NULL_TRIALS_PER_TRIAL = 10

Findings = dict[str, np.ndarray]
Trials = Iterator[tuple[Findings, np.ndarray]]  # what each method found, and which taxa were changed


def cohort_counts(name: str) -> np.ndarray:
    """Return up to ``MAX_SAMPLES`` samples, one for each subject if there are enough subjects."""
    adata = load(name)
    adata = adata[np.random.default_rng(0).permutation(adata.n_obs)]
    if "subject" in adata.obs and adata.obs["subject"].nunique() > MAX_SAMPLES / 2:
        adata = adata[~adata.obs["subject"].duplicated()]
    counts = np.array(adata.X[adata.X.sum(1) > 0][:MAX_SAMPLES]).round().astype(int)
    return counts[:, (counts > 0).mean(0) >= 0.05]


def labelled(counts: np.ndarray, is_case: np.ndarray) -> AnnData:
    """Return the table with its label in ``obs["case"]``."""
    return AnnData(counts.astype(float), obs=pd.DataFrame({"case": is_case}, np.arange(len(counts)).astype(str)))


def fit(adata: AnnData, **arguments: object) -> tx.MbVDiT:
    """Return a trained model."""
    model = tx.MbVDiT(adata, **arguments)
    model.train(enable_progress_bar=False)
    return model


def ours(model: tx.MbVDiT, adata: AnnData | None = None) -> np.ndarray:
    """Return the findings of ``differential_abundance``."""
    return (tx.tl.differential_abundance(model, "case", adata=adata)["qvalue"] < QVALUE).to_numpy()


def discoveries(pvalues: object) -> np.ndarray:
    """Apply Benjamini-Hochberg, so that all methods are held to the same rate."""
    return stats.false_discovery_control(np.nan_to_num(np.asarray(pvalues, dtype=float), nan=1)) < QVALUE


def wilcoxon(table: np.ndarray, is_case: np.ndarray) -> np.ndarray:
    """Return the findings of the rank-sum test on proportions."""
    shares = table / np.maximum(table.sum(1, keepdims=True), 1)
    return discoveries(stats.mannwhitneyu(shares[is_case], shares[~is_case]).pvalue)


def peers(counts: np.ndarray, is_case: np.ndarray) -> Findings:
    """Return the findings of the three other methods."""
    label = pd.Series(is_case.astype(int), name="case")
    ancom = ancombc(pd.DataFrame(counts + 1), label.to_frame(), "case")
    ancom = getattr(ancom, "result", ancom)  # a plain frame in early releases of scikit-bio 0.7
    return {
        "Wilcoxon": wilcoxon(counts, is_case),
        "ANCOM-BC": discoveries(ancom.xs("case", level=1)["pvalue"]),
        "dirmult_ttest": discoveries(dirmult_ttest(pd.DataFrame(counts), label, 1, 0, seed=0)["pvalue"]),
    }


def random_half(counts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return a random label."""
    return rng.permutation(len(counts)) < len(counts) // 2


def random_labels(counts: np.ndarray, n_trials: int, rng: np.random.Generator) -> Trials:
    """Change nothing. One fit, and so one set of draws, serves all labels."""
    model = fit(labelled(counts, random_half(counts, rng)))
    with mock.patch.object(model, "sample", return_value=model.sample()):
        for _ in range(NULL_TRIALS_PER_TRIAL * n_trials):
            is_case = random_half(counts, rng)
            found = {"taxavi": ours(model, labelled(counts, is_case)), "Wilcoxon": wilcoxon(counts, is_case)}
            yield found, np.zeros(counts.shape[1], dtype=bool)


def unequal_depth(counts: np.ndarray, n_trials: int, rng: np.random.Generator) -> Trials:
    """Thin one group fivefold."""
    for _ in range(n_trials):
        is_case = random_half(counts, rng)
        model = fit(labelled(thinned := rng.binomial(counts, np.where(is_case, 0.2, 1)[:, None]), is_case))
        found = {"taxavi": ours(model), "Wilcoxon on impute()": wilcoxon(model.impute(), is_case)}
        yield found | peers(thinned, is_case), np.zeros(counts.shape[1], dtype=bool)


def planted(counts: np.ndarray, n_trials: int, rng: np.random.Generator, scenario: str) -> Trials:
    """Change a tenth of the taxa fourfold in one group: ``raised`` multiplies their counts, ``lowered`` thins them."""
    for _ in range(n_trials):
        kept = min(1, SHALLOW_READS / np.median(counts.sum(1))) if "shallow" in scenario else 1
        table, is_case = rng.binomial(counts, kept), random_half(counts, rng)
        is_changed = rng.permutation(counts.shape[1]) < counts.shape[1] // 10
        cells = np.ix_(is_case, is_changed)
        table[cells] = 4 * table[cells] if "raised" in scenario else rng.binomial(table[cells], 0.25)
        model = fit(labelled(table, is_case), categorical_covariate_keys=["case"] if "label" in scenario else None)
        yield {"taxavi": ours(model)} | peers(table, is_case), is_changed


def summarise(trials: Trials) -> pd.DataFrame:
    """Return each method's true and false findings over the trials."""
    rows = [
        (method, (found & truth).sum(), (found & ~truth).sum())
        for each, truth in trials
        for method, found in each.items()
    ]
    frame = pd.DataFrame(rows, columns=["method", "true", "false"])
    frame = frame.assign(share=frame["false"] / (frame["true"] + frame["false"]).clip(lower=1), any=frame["false"] > 0)
    return frame.groupby("method", sort=False).agg(
        trials=("true", "size"),
        mean_true=("true", "mean"),
        mean_false=("false", "mean"),
        median_false=("false", "median"),
        any_false=("any", "mean"),
        fdr=("share", "mean"),
    )


NULLS = {"random-labels": random_labels, "unequal-depth": unequal_depth}
PLANTED = [
    way + depth + label for way in ("raised", "lowered") for depth in ("", "-shallow") for label in ("", "-label")
]


def main() -> None:
    """Print one table for each cohort and scenario."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cohorts", nargs="*", default=COHORTS)
    default = [*NULLS, "raised", "lowered", "raised-shallow-label", "lowered-shallow"]
    parser.add_argument("--scenarios", nargs="+", choices=[*NULLS, *PLANTED], default=default)
    parser.add_argument("--trials", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    logging.getLogger("taxavi").setLevel("ERROR")
    for scenario in arguments.scenarios:
        for cohort in arguments.cohorts:
            counts, rng = cohort_counts(cohort), np.random.default_rng([arguments.seed, *scenario.encode()])
            setting = counts, arguments.trials, rng
            trials = NULLS[scenario](*setting) if scenario in NULLS else planted(*setting, scenario)
            print(f"\n{scenario}, {cohort} {counts.shape}\n{summarise(trials).round(3).to_string()}", flush=True)


if __name__ == "__main__":
    main()
