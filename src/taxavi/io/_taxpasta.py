"""taxpasta's wide and long tables."""

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from taxavi._core.errors import InputError
from taxavi.io._assemble import Request, assemble, other_columns, read_columns
from taxavi.io._frames import make_var
from taxavi.io._grid import Grid
from taxavi.io._numbers import read_numbers
from taxavi.io._ranks import RANK_OF_CODE, choose_rank, move_unassigned, select_rank

_DOMAIN_TAXIDS = ["2", "2157", "2759", "10239"]


def is_taxpasta(grid: Grid) -> bool:
    """Recognise a table from ``taxpasta standardise`` or ``taxpasta merge``."""
    return grid.header[0].casefold() == "taxonomy_id"


def read_taxpasta(grid: Grid, request: Request) -> AnnData:
    """Read a wide or long table. Without ranks and lineages every taxid is kept, since their reads do not overlap."""
    headings = [name.casefold() for name in grid.header]
    extras = ("name", "rank", "lineage", "id_lineage", "rank_lineage")
    # These lineages skip ranks and hold unranked clades, so they must not be split by position.
    annotations = {f"ncbi_{name}": headings.index(name) for name in extras if name in headings}
    if {"count", "sample"} <= set(headings):
        adata = _read_long(grid, headings.index("count"), headings.index("sample"), annotations)
    else:
        adata = read_columns(grid, other_columns(grid, 0, *annotations.values()), annotations)
    if list(adata.obs_names) == ["count"]:
        adata.obs_names = [request.name]
    # taxpasta turns MetaPhlAn's nested percentages into parts per hundred million.
    top = np.asarray(adata[:, adata.var_names.isin([*_DOMAIN_TAXIDS, "0"])].X.sum(1)).ravel()
    is_nested = top.any() and np.allclose(top[top > 0], 1e8, rtol=1e-3)
    adata = move_unassigned(adata, {"0"})
    if "ncbi_rank" not in adata.var:
        if is_nested:
            raise InputError("The rows come from MetaPhlAn and include each other. Run taxpasta with --add-rank.")
        return adata
    ranks = np.array([RANK_OF_CODE.get(rank, "") for rank in adata.var["ncbi_rank"].astype(str)])
    lineages = adata.var.get("ncbi_id_lineage", adata.var.get("ncbi_lineage"))
    if not is_nested and lineages is None and len(set(ranks)) > 1:
        if request.rank:
            raise InputError("Reads cannot be summed to a rank without lineages. Run taxpasta with --add-lineage.")
        return adata
    rank = choose_rank(ranks, request)
    if not is_nested and lineages is not None:
        adata.X = adata.X @ _descendants([str(lineage).split(";") for lineage in lineages], ranks == rank)
    return select_rank(adata, ranks, rank)


def _read_long(grid: Grid, count: int, sample: int, annotations: dict[str, int]) -> AnnData:
    grid.check_widths(max(count, sample) + 1)
    (rows, samples), (columns, taxa) = (pd.factorize(np.array(grid.column(i), dtype=object)) for i in (sample, 0))
    if (repeats := pd.MultiIndex.from_arrays([rows, columns]).duplicated()).any():
        raise InputError(f"{grid.place(grid.rows[repeats.argmax()][0])} repeats an earlier sample and taxon.")
    values = read_numbers(grid, [count]).toarray().ravel()
    first = grid.where(~pd.Index(columns).duplicated())
    var = make_var({name: first.column(index) for name, index in annotations.items()}, first.ids())
    return assemble(sparse.csr_matrix((values, (rows, columns)), shape=(len(samples), len(taxa))), samples, var)


def _descendants(lineages: list[list[str]], is_kept: np.ndarray) -> sparse.csr_matrix:
    """Return the matrix that adds the reads of each row to the kept taxon in its lineage, if there is one."""
    rows = np.arange(len(lineages))
    target = rows.copy()
    kept = {lineages[row][-1]: row for row in rows[is_kept]}
    for row in rows[~is_kept]:
        target[row] = next((kept[step] for step in lineages[row] if step in kept and step != "nan"), row)
    return sparse.csr_matrix((np.ones(len(rows)), (rows, target)), shape=(len(rows), len(rows)))
