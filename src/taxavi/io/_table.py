"""Plain tables, from R, Excel, ``biom convert``, DADA2 or nf-core/ampliseq, with samples in rows or in columns."""

import re
from collections.abc import Mapping

import numpy as np
from anndata import AnnData
from scipy import sparse

from taxavi._core.cells import split_missing
from taxavi._core.errors import InputError, examples
from taxavi._core.log import logger
from taxavi._core.taxonomy import ALL_RANKS
from taxavi.io._assemble import Request, assemble, read_columns
from taxavi.io._cells import MISSING, NO_VALUE, is_number
from taxavi.io._frames import make_frame, make_var
from taxavi.io._grid import Grid
from taxavi.io._headings import FEATURE_ID, LINEAGE, SAMPLE_ID, TAXID, names_ids, plain
from taxavi.io._ids import is_lineage, is_row_numbers, mostly

_TAXON_HEADING = re.compile("|".join([*ALL_RANKS, r"rank\d+", "speciesexact", "seq(uence)?s?", LINEAGE.pattern]))
_RANK_HEADING = re.compile(r"(tax(on|onomy|onomic)?)?rank|tax(on|onomy|onomic)?(level|lvl)")
_NUMERIC_ANNOTATION = re.compile(rf"[a-z]*confidence|{TAXID.pattern}")
_FEATURE_NAME = re.compile(r"(?i:z?otu|asv|esv|denovo)[ _.-]?\d+|[ACGTN]{30,}|[0-9a-f]{32}")
_SAMPLE_NAME = re.compile(r"(?i:sample|s|[sed]r[rsx])[ _.-]?\d+")
_COUNTER = re.compile(r"n[or]?|num(ber)?|row|sno")
_SPECIES_NAME = re.compile(r"[A-Z][a-z]+[ _][a-z]{3,}")
_TOTAL = re.compile(r"(grand)?(totals?|sum)")


def read_table(grid: Grid, request: Request) -> AnnData:
    """Read a table whose layout must be told from its header, its IDs or the other files."""
    _check_is_table(grid)
    described = _describing_columns(grid)
    id_column = _id_column(grid, described)
    described = [index for index in described if index != id_column]
    skipped = {id_column, *described, *_filler_columns(grid, id_column)}
    values = [index for index in range(len(grid.header)) if index not in skipped]
    annotations = {grid.header[index] or f"column_{index + 1}": index for index in described}
    # Reading the cells first lets a wrong or damaged file fail for that reason, and not for its layout.
    adata = read_columns(grid, values, annotations, id_column)
    if (request.samples or _tell_layout(adata, grid.header[id_column], annotations, request)) == "rows":
        if described and plain(grid.header[id_column]) != "index":
            raise InputError(
                f"The columns {examples(annotations)} hold text, so others may be metadata too, and would count as "
                "taxa. Move the metadata to a file of its own, and pass it as metadata=."
            )
        obs = make_frame({name: grid.column(index) for name, index in annotations.items()}, adata.var_names)
        adata = assemble(adata.X.T, adata.var_names, make_var({}, adata.obs_names))
        adata.obs = obs
    return _without_totals(adata)


def _describing_columns(grid: Grid) -> list[int]:
    """Return the columns that hold no abundances."""
    header = grid.header
    if header[0] == "index" and any(map(is_lineage, header)):
        # The CSV of a QIIME 2 bar plot has the metadata after the taxa.
        return [index for index, name in enumerate(header) if not (is_lineage(name) or name.startswith("Unassigned"))]
    first_rows = [grid.cells(row) for row in grid.rows[:5]]
    known, unknown = [], []
    for index, name in enumerate(map(plain, header)):
        first = [cells[index] for cells in first_rows if index < len(cells)]
        if _NUMERIC_ANNOTATION.fullmatch(name):
            known.append(index)
        elif any(map(is_number, first)):
            continue
        elif _TAXON_HEADING.fullmatch(name) or _RANK_HEADING.fullmatch(name) or names_ids(name) or index == 0:
            known.append(index)
        elif any(cell.casefold() not in MISSING for cell in first):
            cells = grid.column(index)
            if sum(map(_is_word, cells)) > 1 and not any(map(is_number, cells)):
                unknown.append(index)
    if 3 * len(unknown) > len(header) - len(known):
        raise InputError(
            f"The columns {examples(header[index] for index in unknown)} hold text, not abundances. "
            "If this file describes samples or taxa, pass it as metadata= or taxonomy=."
        )
    if unknown:
        logger.info("The columns %s hold text, and are not abundances.", examples(header[index] for index in unknown))
    return sorted(known + unknown)


def _is_word(cell: str) -> bool:
    """Tell a description from cells such as ``n.d.`` and ``5%``, whose sample must not be left out as one."""
    cell = cell.casefold()
    return any(map(str.isalpha, cell)) and cell not in MISSING and not NO_VALUE.fullmatch(cell)


def _filler_columns(grid: Grid, id_column: int) -> list[int]:
    """Return the columns that only count the rows, or leave a gap."""
    gaps = [index for index, name in enumerate(grid.header) if not name and not any(grid.column(index))]
    return [0, *gaps] if id_column == 1 and is_row_numbers(grid.column(0)) else gaps


def _check_is_table(grid: Grid) -> None:
    """Refuse files that would parse as a table of abundances, but are none."""
    if not grid.rows:
        raise InputError("The file has a header but no rows.")
    corner, *headings = grid.header
    if corner and not names_ids(corner) and 2 * sum(map(is_number, headings)) >= max(len(headings), 1):
        is_row = (
            _is_feature(corner) or _SPECIES_NAME.fullmatch(corner) or _same_series(corner, grid.cells(grid.rows[0])[0])
        )
        has_header_above = any(2 * sum(map(bool, grid.cells(row))) > len(grid.header) for row in grid.above[:-1])
        if is_row or has_header_above or len(headings) == 1:
            raise InputError(f"{grid.place(grid.above[-1][0])} is data, not a header. Add one that names every column.")
    if list(map(plain, headings)) == ["size", "taxonomy"]:
        raise InputError("This is mothur's taxonomy. Read the .shared file, and pass this one as taxonomy=.")
    for index, name in enumerate(grid.header):
        if _RANK_HEADING.fullmatch(plain(name)) and len(ranks := dict.fromkeys(grid.column(index))) > 1:
            raise InputError(
                f"Column {name!r} lists several ranks ({examples(ranks)}), which would count reads twice. "
                "Keep the rows of one rank, or read the profiler's own files."
            )


def _id_column(grid: Grid, described: list[int]) -> int:
    header, first = grid.header, grid.column(0)
    headed = [i for i, name in enumerate(map(plain, header)) if FEATURE_ID.fullmatch(name) or SAMPLE_ID.fullmatch(name)]
    if headed and LINEAGE.fullmatch(plain(header[0])):
        return headed[0]
    if 0 in described or names_ids(header[0]) or len(header) == 1:
        return 0
    if _COUNTER.fullmatch(plain(header[0])) and is_row_numbers(first):
        return int(1 in headed + described and len(set(grid.column(1))) == len(first))
    if not header[0]:
        is_second = 1 in headed or (1 in described and not _TAXON_HEADING.fullmatch(plain(header[1])))
        return int(is_second and is_row_numbers(first))
    is_data = _same_series(header[0], header[1]) or _is_feature(header[0]) or len(set(first)) < len(first)
    if is_data and not headed + described and len(set(first)) == len(first):
        raise InputError(f"The first column, {header[0]!r}, holds abundances. Add a column of IDs before it.")
    return [*headed, *(described if is_data else []), 0][0]


def _same_series(a: str, b: str) -> bool:
    """Tell whether two names differ only in their numbers, as ``OTU1`` and ``OTU2`` do."""
    return a != b and re.sub(r"\d+", "0", a) == re.sub(r"\d+", "0", b)


def _is_feature(name: str) -> bool:
    return bool(_FEATURE_NAME.fullmatch(name)) or is_lineage(name)


def _tell_layout(adata: AnnData, corner: str, annotations: Mapping[str, int], request: Request) -> str:
    """Return where the samples are. ``adata`` was read as if they were in the columns."""
    columns, rows = list(adata.obs_names), list(adata.var_names)
    corner = plain(corner)
    names_taxa = FEATURE_ID.fullmatch(corner) or any(map(_TAXON_HEADING.fullmatch, [corner, *map(plain, annotations)]))
    # Each clue is whether it speaks for the columns, and whether for the rows.
    stated = [
        (bool(names_taxa), False),
        (request.count_samples(columns) > 0, request.count_samples(rows) > 0),
        (request.count_taxa(rows) > 0, request.count_taxa(columns) > 0),
    ]
    shaped = [(mostly(_is_feature, rows), mostly(_is_feature, columns))]
    # People also write "Sample" in the corner to label the header row.
    is_belied = mostly(_SAMPLE_NAME.fullmatch, columns) or mostly(_SPECIES_NAME.fullmatch, rows)
    cornered = [(False, bool(SAMPLE_ID.fullmatch(corner)) and not is_belied)]
    for clues in (stated, shaped, cornered):
        verdicts = {"columns" if in_columns else "rows" for in_columns, in_rows in clues if in_columns != in_rows}
        if len(verdicts) == 1:
            return verdicts.pop()
        if verdicts:
            break
    raise InputError(
        f"Cannot tell whether the samples are the rows ({examples(rows, 3)}) or the columns ({examples(columns, 3)}). "
        "Pass samples='rows' or samples='columns'."
    )


def _without_totals(adata: AnnData) -> AnnData:
    """Leave out a row or column of totals. One that does not add up could be a sample, or be out of date."""
    for axis, names in enumerate((adata.obs_names, adata.var_names)):
        is_total = np.array([bool(_TOTAL.fullmatch(plain(name))) for name in names])
        if is_total.all() or not is_total.any():
            continue
        table = sparse.csr_array(adata.X.T if axis else adata.X)
        totals, sums = table[is_total].toarray(), split_missing(table[~is_total])[0].sum(axis=0)
        if not (np.isclose(totals, sums, rtol=2e-3, atol=0) | np.isnan(totals)).all():
            raise InputError(
                f"{examples(names[is_total])} is named like a total, but is not the sum of the others. "
                "Remove it if it is a total, and else rename it."
            )
        logger.info("%s is the sum of the others, and is left out.", examples(names[is_total]))
        adata = (adata[:, ~is_total] if axis else adata[~is_total]).copy()
    return adata
