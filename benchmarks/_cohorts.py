"""The real cohorts that the benchmarks run on, from the folder named by ``TAXAVI_SHARED``."""

import os
import sys
from pathlib import Path

import pandas as pd
from anndata import AnnData


def load(name: str, min_prevalence: float = 0.05) -> AnnData:
    """Return a cohort's dense counts and ``obs``, without its rare taxa. Exit, saying so, if it is not there."""
    folder = folder_of(name)
    counts, obs = (
        pd.read_csv(folder / file, sep="\t", index_col="sample", dtype={"sample": str, "subject": str})
        for file in ("counts.tsv.gz", "obs.tsv")
    )
    counts = counts.loc[:, (counts > 0).mean() >= min_prevalence]
    return AnnData(counts.astype(float), obs=obs.loc[counts.index])


def load_metabolites(name: str) -> AnnData:
    """Return a cohort's second modality."""
    return AnnData(pd.read_csv(folder_of(name) / "metabolites.tsv.gz", sep="\t", index_col=0))


def folder_of(name: str) -> Path:
    """Return a cohort's folder. Exit, saying so, if it is not there."""
    folder = Path(os.environ.get("TAXAVI_SHARED", "../shared")) / "data" / name
    if not folder.is_dir():
        print(f"Skipped: there is no {folder}. Set TAXAVI_SHARED to the folder that holds the cohorts.")
        sys.exit(0)
    return folder
