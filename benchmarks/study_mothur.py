"""A whole study from a shell: mothur's files for up to four stool samples of 12 people, and a negative control.

python benchmarks/study_mothur.py [FOLDER]

It fails if a command does, or if a result is not sane. The results go to FOLDER, or else to a new temporary one.
"""

import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from _cohorts import folder_of

source = folder_of("../formats/mothur").resolve()
out = Path(sys.argv[1] if len(sys.argv) > 1 else tempfile.mkdtemp())
out.mkdir(exist_ok=True)
shared, metadata = source / "final.opti_mcc.shared", source / "metadata.csv"
FILES = [shared, "--taxonomy", source / "final.opti_mcc.0.03.cons.taxonomy", "--metadata", metadata]
OTUS = "--exclude NEG_DNAa --min-prevalence 0.1"
GENERA = f"{OTUS} --collapse genus --subject Participant"


def taxavi(line: str) -> str:
    """Run a command on mothur's files, and return what it printed."""
    print(f"$ taxavi {line}", flush=True)
    command = [Path(sys.executable).with_name("taxavi"), *shlex.split(line), *FILES, "--overwrite"]
    return subprocess.run(command, cwd=out, check=True, stdout=subprocess.PIPE, text=True).stdout


counts = pd.read_csv(shared, sep="\t", index_col="Group").filter(regex="^Otu").T.drop(columns="NEG_DNAa")
people = pd.read_csv(metadata, index_col="Group")["Participant"]

taxavi(f"impute {OTUS} --save-model model -o imputed.tsv")
imputed = pd.read_csv(out / "imputed.tsv", sep="\t", index_col=0)
assert imputed.pop("taxonomy")["Otu0001"].endswith("Phocaeicola")
observed = counts.loc[imputed.index]
assert list(imputed) == list(counts)
assert imputed.where(observed > 0, 0).eq(observed).all(axis=None)
assert imputed.sum().sum() < 1.02 * counts.sum().sum()  # these samples are deep, so there is little to add

# A person's gut is their own: the closest sample to nearly each one is from the same person.
taxavi(f"denoise {OTUS} --model model -o denoised.csv")
denoised = pd.read_csv(out / "denoised.csv", index_col=0).drop(columns="taxonomy")
assert (denoised > 0).all(axis=None)
assert np.allclose(denoised.sum(), 1, atol=1e-4)
closest = (np.log(denoised).corr() - np.eye(len(people))).idxmax()
assert (people[closest].to_numpy() == people[closest.index].to_numpy()).mean() > 0.85

# Nothing that the metadata records should set a person's first sample apart from the later ones.
taxavi(f"test {GENERA} --group Sample --reference 'Sample 1' -o visits.tsv")
visits = pd.read_csv(out / "visits.tsv", sep="\t", index_col="taxon")
assert (visits["qvalue"] < 0.05).sum() <= 1
assert visits.loc["Blautia", "family"] == "Lachnospiraceae"

# The visits are called "Sample 1" to "Sample 4". Each person's fifth should resemble their own earlier ones.
taxavi(f"forecast {OTUS} --subject Participant --time Sample --at 5 -o forecast.tsv")
forecast = pd.read_csv(out / "forecast.tsv", sep="\t", dtype={"subject": str})
assert (forecast["lower"] <= forecast["upper"]).all()
assert "genus" in forecast
fifth = np.sqrt(forecast.pivot(index="subject", columns="taxon", values="mean"))
earlier = np.sqrt(denoised.T.groupby(people).mean())
assert ((fifth @ earlier.T).idxmax(axis=1) == fifth.index).all()

for name, options in {"imputation": "--group Sample", "forecast": "--time Sample"}.items():
    print(verdict := taxavi(f"evaluate {GENERA} {options} -o {name}.html"))
    assert "The label leaks" not in verdict
    assert (out / f"{name}.html").read_text(encoding="utf-8").count("<img") >= 4
print(f"Every finding holds. The results are in {out}.")
