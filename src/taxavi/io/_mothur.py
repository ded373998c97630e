"""mothur's tables of OTUs."""

import re

from anndata import AnnData

from taxavi._core import keys
from taxavi._core.errors import InputError, examples
from taxavi._core.log import logger
from taxavi.io._assemble import Request, assemble, column_ids
from taxavi.io._frames import make_var
from taxavi.io._grid import Grid
from taxavi.io._headings import plain
from taxavi.io._numbers import read_numbers


def is_mothur(grid: Grid) -> bool:
    """Recognise mothur's ``.shared`` and ``.relabund`` files."""
    return bool(re.fullmatch("label group num(otus|asvs)", " ".join(map(plain, grid.header[:3]))))


def read_mothur(grid: Grid, request: Request) -> AnnData:
    """Read the first distance label, or the one that ``rank`` names."""
    labels = grid.column(0)
    distinct = list(dict.fromkeys(labels))
    if not labels or len(grid.header) < 4:
        raise InputError("The file has no rows of OTUs.")
    label = request.rank or distinct[0]
    if label not in distinct:
        raise InputError(f"There is no label {label!r}. For mothur, rank= takes one of {examples(distinct, 20)}.")
    if len(distinct) > 1:
        logger.info("Reading label %r of %s. For another, pass it as rank=.", label, examples(distinct))
    groups = grid.column(1)
    grid = grid.where(other == label for other in labels)
    if lacking := sorted(set(groups) - set(grid.column(1))):
        raise InputError(f"The samples {examples(lacking)} have no row with the label {label!r}, as the others have.")
    # Each label has its own number of OTUs, and the header may be that of another one.
    width = len(grid.header)
    if len(distinct) > 1 and (n_otus := grid.column(2)[0]).isdecimal() and len(n_otus) < 9:
        width = min(int(n_otus) + 3, len(grid.cells(grid.rows[0])) + 1)
        grid.header.extend(f"Otu{number - 2:03}" for number in range(len(grid.header), width))
    values = list(range(3, width))
    var = make_var({}, column_ids(grid, values))
    adata = assemble(read_numbers(grid, values), grid.ids(1), var)
    adata.uns[keys.RANK] = label
    return adata
