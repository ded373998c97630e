"""What IDs look like, and matching those of two files, which R and pipelines often respell on the way."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from taxavi._core.errors import InputError, examples
from taxavi._core.log import logger
from taxavi._core.names import match_unique

_PREFIXED = re.compile(r"(?:[a-z]{1,2}|D_\d+)__")
_TOOL_SUFFIX = re.compile(
    r"([._-](gz|txt|tsv|csv|out|biom|(taxonomic_)?profiled?|k?report2?|k2report|kraken2?|krakenuniq|bracken(_species)?"
    r"|metaphlan\d?|bugs_list|motus|abundances?|rpks|genefamilies|pathabundance)){1,8}$",
    re.IGNORECASE,
)


def strip_suffixes(name: str) -> str:
    """Remove what profilers add to a sample's name, as in ``S1.kraken2.report.txt``."""
    return _TOOL_SUFFIX.sub("", name) or name


def check_unique(samples: Sequence[str], taxa: Sequence[str]) -> None:
    """Refuse duplicate IDs in a format that has no lines to point to."""
    for kind, ids in (("sample", samples), ("taxon", taxa)):
        if len(set(ids)) < len(ids):
            repeated = [name for name, count in Counter(ids).items() if count > 1]
            raise InputError(f"The table has duplicate {kind} IDs: {examples(repeated)}.")


def is_lineage(name: str) -> bool:
    """Tell whether an ID is itself a lineage."""
    return bool(_PREFIXED.match(name)) or name.count(";") > 1


def mostly(test: Callable[[str], object], names: Sequence[str]) -> bool:
    """Tell whether most names pass a test, judging by a few hundred of them."""
    some = names[:: len(names) // 200 + 1]
    return 2 * sum(bool(test(name)) for name in some) > len(some)


def is_row_numbers(cells: list[str]) -> bool:
    """Tell whether a column merely counts the rows, as R and pandas write by default."""
    return any(cells == [str(row + first) for row in range(len(cells))] for first in (0, 1))


def _as_r_name(name: str) -> str:
    name = re.sub(r"[^\w.]", ".", name)
    return name if re.match(r"[^\W\d_]|\.(?!\d)|$", name) else f"X{name}"


def _loosely(name: str) -> str:
    name = unicodedata.normalize("NFC", strip_suffixes(name))  # macOS stores the accents of file names apart.
    return re.sub(r"^x(?=\d)", "", re.sub(r"[\W_]", ".", name).casefold())


def match_ids(ids: Sequence[str], others: Sequence[str]) -> np.ndarray:
    """Return each ID's position among the others, or -1. A respelled ID matches only if no other ID is spelled so."""
    position = match_unique(ids, others)
    for respell in (_as_r_name, _loosely):
        if (position >= 0).sum() == min(len(ids), len(others)):
            break
        found = match_unique([respell(name) for name in ids], [respell(name) for name in others])
        is_new = (position < 0) & ~np.isin(found, position)
        position[is_new] = found[is_new]
    return position


def join_ids(ids: Sequence[str], others: Sequence[str], *, items: str, other: str) -> np.ndarray:
    """Call :func:`match_ids`, and say in one line what did not match as written. Refuse a join of nothing."""
    position = match_ids(ids, others)
    found = [(name, others[index]) for name, index in zip(ids, position, strict=True) if index >= 0]
    if len(ids) and not found:
        raise InputError(
            f"None of the table's {items} are in the {other}. The table has {examples(ids)}; "
            f"the {other} has {examples(others)}."
        )
    notes = [f"Matched {len(found):,} of {len(ids):,} {items} to the {other}."]
    if respelled := [f"{ours} = {theirs}" for ours, theirs in found if ours != theirs]:
        notes.append(f"{len(respelled):,} matched under another spelling: {examples(respelled, 3)}.")
    if lacking := [name for name, index in zip(ids, position, strict=True) if index < 0]:
        notes.append(f"Kept {len(lacking):,} that the {other} lacks: {examples(lacking, 3)}.")
    if unused := np.delete(np.array(others, dtype=object), position[position >= 0]).tolist():
        notes.append(f"The {other} has {len(unused):,} that the table lacks: {examples(unused, 3)}.")
    (logger.warning if lacking or respelled else logger.info)("%s", " ".join(notes))
    return position
