"""The options that all commands but ``demo`` share."""

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer


def shows_progress(quiet: bool = False) -> bool:
    """Tell whether to draw progress bars, which would only clutter a log file."""
    return not quiet and sys.stderr.isatty()


def _option(metavar: str, text: str, **limits: Any) -> Any:
    return typer.Option(metavar=metavar, help=text, show_default=False, **limits)


@dataclass(frozen=True)
class Options:
    """Each field is an argument or option of the command line."""

    table: Annotated[
        list[Path],
        typer.Argument(help="A table, or a folder or several files with one sample each."),
    ]
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="Where to write the result.")]
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace an earlier result or saved model.")] = False
    quiet: Annotated[bool, typer.Option("--quiet", "-q", help="Show only warnings and errors.")] = False

    metadata: Annotated[Path | None, _option("FILE", "A row for each sample.")] = None
    taxonomy: Annotated[Path | None, _option("FILE", "A row for each taxon.")] = None
    tree: Annotated[Path | None, _option("FILE", "Newick text, or a QIIME 2 artifact.")] = None
    rank: Annotated[str | None, _option("NAME", "The rank to take from a profile that lists several.")] = None
    samples: Annotated[str | None, _option("rows|columns", "Where the samples are, if the file does not tell.")] = None
    format: Annotated[str | None, _option("NAME", "By default it is told from the content.")] = None
    layer: Annotated[str | None, _option("NAME", "The layer of an .h5ad file that holds the counts.")] = None
    exclude: Annotated[
        list[str] | None, _option("SAMPLE", "Leave out a sample, or all with COLUMN=VALUE. Repeatable.")
    ] = None
    min_depth: Annotated[float, _option("READS", "Leave out samples with a smaller sum, such as 1000.", min=0)] = 0
    collapse: Annotated[str | None, _option("RANK", "Sum the taxa to a rank, such as genus.")] = None
    min_prevalence: Annotated[float, _option("SHARE", "Leave out taxa seen in fewer samples, such as 0.05.")] = 0

    covariate: Annotated[list[str] | None, _option("COLUMN", "Numbers are a measurement, text groups. Repeatable.")] = (
        None
    )
    batch: Annotated[str | None, _option("COLUMN", "The study or sequencing run.")] = None
    depth: Annotated[str | None, _option("COLUMN", "The reads per sample, for a table of proportions.")] = None
    subject: Annotated[str | None, _option("COLUMN", "Whom each sample is from.")] = None
    time: Annotated[str | None, _option("COLUMN", "When it was taken. With --subject, this selects MNLVAE.")] = None
    seed: Annotated[int | None, _option("N", "The same seed gives the same result. 0 by default.", min=0)] = None
    max_epochs: Annotated[int | None, _option("N", "Cut training short, for a trial run.", min=1)] = None
    save_model: Annotated[Path | None, _option("FOLDER", "Save the trained model.")] = None
    model: Annotated[Path | None, _option("FOLDER", "Use a saved model, and train nothing.")] = None
    fine_tune: Annotated[Path | None, _option("FOLDER", "Train, starting from a model of another study.")] = None
