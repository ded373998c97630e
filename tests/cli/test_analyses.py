import base64
from functools import partial, partialmethod
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from anndata import AnnData

import taxavi as tx
from taxavi.cli._page import render_page

TEST = "test table.tsv --metadata meta.tsv -o out.tsv"


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data


def test_differences_equal_the_library_with_a_numeric_reference(run, study):
    adata = study.copy()
    adata.obs["treated"] = (adata.obs["arm"] == "treated").astype(int)
    adata.obs.to_csv("meta.tsv", sep="\t", index_label="sample-id")
    line = f"{TEST} --group treated --reference 1 --covariate time --subject subject --max-epochs 1 --save-model m"
    assert run(line).status == 0
    table = pd.read_csv("out.tsv", sep="\t", index_col="taxon")
    expected = tx.tl.differential_abundance(
        tx.MbVDiT.load("m", adata), "treated", reference=1, covariates=["time"], subject_key="subject"
    )
    assert (table.pop("reference") == 1).all()
    pd.testing.assert_frame_equal(table.loc[expected.index], expected, check_names=False, rtol=1e-4)
    assert table["pvalue"].is_monotonic_increasing
    best = table.index[0]
    assert np.sign(table.loc[best, "log2_fold_change"]) == -np.sign(study.var.loc[best, "log2_fold_change"])


@pytest.mark.parametrize(("columns", "flag"), [(["arm", "subject"], "--independent"), (["arm", "visit", "stage"], "")])
def test_independent_samples_need_no_subject(run, study, monkeypatch, columns, flag):
    def stop(*_, **__):
        raise tx.TrainingError("got as far as training")

    monkeypatch.setattr(tx.MbVDiT, "train", stop)
    visit = np.arange(study.n_obs) % 4
    obs = study.obs.assign(visit=visit, stage=np.where(study.obs["arm"] == "treated", visit + 1, 0))
    obs[columns].to_csv("meta.tsv", sep="\t", index_label="sample-id")
    assert "got as far as training" in run(f"{TEST} --group arm {flag}").err


@pytest.mark.usefixtures("no_training")
@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (f"{TEST} --group diagnosis", "no column 'diagnosis'"),
        (f"{TEST} --group arm --reference placebo", "no group 'placebo'"),
        (f"{TEST} --group arm", "a value of 'subject' always share their 'arm'"),
        (f"{TEST} --group arm --covariate arm", "is the label"),
        (f"{TEST} --group arm --batch subject", "Leave out that --covariate or --batch"),
        ("evaluate table.tsv -o out.pdf", "must end in"),
        ("evaluate table.tsv -o out.html --group arm", "Pass --metadata"),
        ("evaluate table.tsv -o out.html --max-epochs 1", "takes no"),
    ],
)
def test_an_impossible_analysis_is_refused_before_training(run, line, cause):
    result = run(line)
    assert result.status == 1
    assert cause in result.err
    assert not list(Path().glob("out.*"))


@pytest.mark.parametrize(("options", "model"), [("", "MbVDiT"), ("--time time --subject subject", "MNLVAE")])
def test_the_report_is_one_page_with_verdict_tables_and_plots(run, monkeypatch, options, model):
    kind = getattr(tx, model)
    monkeypatch.setattr(kind, "train", partialmethod(kind.train, max_epochs=1))
    result = run(f"evaluate table.tsv --metadata meta.tsv {options} -o report.html")
    assert result.status == 0
    page = Page(Path("report.html").read_text(encoding="utf-8"))
    assert result.out.strip()
    assert all(line in page.text for line in [*result.out.splitlines(), model])
    assert ("table", {}) in page.tags
    sources = [value for _, attrs in page.tags for name, value in attrs.items() if name in ("src", "href")]
    assert len(sources) >= 3
    for source in sources:
        image = base64.b64decode(source.removeprefix("data:image/svg+xml;base64,"), validate=True)
        assert ElementTree.fromstring(image).tag.endswith("svg")


def test_names_stay_text_in_the_page():
    name = '"><script>alert(1)</script>{{ 7 * 7 }}$\\x$'
    scores = {"task": name, "metric": name, "method": name, "value": 1.0, "low": 0.5, "high": 2.0, "versus_model": ""}
    taxa = pd.DataFrame({"prevalence": 0.5, "model_error": 2.0, "baseline_error": 1.0}, [name])
    report = tx.evaluate.Report(name, name, pd.DataFrame([scores]), per_taxon=taxa)
    page = Page(render_page([report], name, {name: name}, AnnData(var=pd.DataFrame({"genus": f"{name}!"}, [name]))))
    assert "script" not in dict(page.tags)
    assert page.text.count(name) == 11


def test_names_stay_text_in_all_that_the_commands_write(run, study, monkeypatch):
    train = tx.MNLVAE.train
    monkeypatch.setattr(tx.MNLVAE, "train", lambda model, *_, **__: train(model, 1))
    starts = ["=1+1", "+A1", "-A1", "@SUM(1)", "<script>"]
    adata = study.copy()
    adata.obs_names = [f"{starts[index % 5]} s{index}" for index in range(adata.n_obs)]
    adata.var_names = [f"{starts[index % 5]} t{index}" for index in range(adata.n_vars)]
    adata.var = pd.DataFrame({"domain": "=2+2", "genus": "<script>"}, adata.var_names)
    adata.obs["subject"] = "=" + adata.obs["subject"].astype(str)
    adata.obs["<script>"] = np.tile(["=a", "=b", "=c"], 16)
    tx.write(adata, "in.h5ad")
    series = "in.h5ad --time time --subject subject"
    assert run(f"impute {series} --save-model m -o impute.csv").status == 0
    for command in ("denoise", "test --group <script>", "forecast --at=-5"):
        assert run(f"{command} in.h5ad --model m -o {command.split()[0]}.csv").status == 0
    for path in Path().glob("*.csv"):
        cells = pd.read_csv(path, header=None, dtype=str).stack().dropna()
        words = cells[pd.to_numeric(cells, errors="coerce").isna()]
        assert not words.str.match(r"\s*[=+\-@]").any()
        assert {"'=1+1 t0", "<script> t4"} <= set(words)
        assert words.str.contains("=2+2", regex=False).any()
    assert list(tx.read("impute.csv").obs_names) == list(adata.obs_names)

    monkeypatch.setattr(tx.evaluate, "leakage", partial(tx.evaluate.leakage, n_shuffles=1))
    assert run(f"evaluate {series} --group <script> -o report.html").status == 0
    page = Page(Path("report.html").read_text(encoding="utf-8"))
    assert "script" not in dict(page.tags)
    assert "'<script>'" in page.text
