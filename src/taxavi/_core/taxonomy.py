"""Lineages, as text and as one column for each rank."""

import re
from collections.abc import Iterable
from functools import lru_cache

import pandas as pd

from taxavi._core import keys

RANK_OF_LETTER = dict(zip("dpcofgst", keys.RANKS, strict=True)) | {"k": "domain", "sk": "domain"}

# Databases of eukaryotes put further ranks above the phylum.
ALL_RANKS = ("domain", "kingdom", "supergroup", "division", "subdivision", *keys.RANKS[1:])

_PREFIX = re.compile(r"^(?:([a-z]{1,2})|D_\d+)?__")
_CONFIDENCE = re.compile(r"\(\d+(?:\.\d+)?\)(?=\s*(?:;|$))")
_NUMBERED_RANK = re.compile(r"rank_?\d+")
_NO_NAME = {"", "na", "nan", "none", "unassigned", "unclassified", "unknown"}
_LINNAEAN_DEPTH = 7


def split_lineage(lineage: str) -> list[str]:
    """Split a lineage into its levels, keeping rank prefixes but not quotes or mothur's confidence values."""
    levels = _CONFIDENCE.sub("", lineage.replace('"', "").replace("|", ";")).rstrip("; ").split(";")
    levels = [level.strip() for level in levels]
    while levels and levels[0].casefold() in ("root", "cellular organisms"):
        del levels[0]
    return levels


@lru_cache(maxsize=100_000)
def split_prefix(level: str) -> tuple[str | None, str | None]:
    """Split ``g__Blautia`` into its rank letter and its name. Either is None where it is not given."""
    prefix = _PREFIX.match(level)
    name = level[prefix.end() :].strip() if prefix else level
    return prefix and prefix[1], None if name.casefold() in _NO_NAME else name


def ranks_from_lineages(lineages: pd.Series) -> pd.DataFrame:
    """Return one column for each rank. A level's rank is told by its prefix, or else by its position."""
    codes, distinct = pd.factorize(lineages.astype(object).where(lineages.notna(), "").astype(str))
    parsed = [[split_prefix(level) for level in split_lineage(lineage)] for lineage in distinct]
    depths = [len(levels) for levels in parsed if not any(letter for letter, _ in levels)]
    # Bare lineages that are mostly deeper than domain to species (PR2) do not say which level is which rank.
    if 2 * sum(depth > _LINNAEAN_DEPTH for depth in depths) > len(parsed):
        by_position = [f"rank_{level + 1}" for level in range(max(depths))]
    else:
        by_position = list(keys.RANKS[:_LINNAEAN_DEPTH])
    ranks = pd.DataFrame([_name_ranks(levels, by_position) for levels in parsed], dtype=object)
    return ranks[rank_columns(ranks.columns)].iloc[codes].set_axis(lineages.index)


def join_ranks(ranks: pd.DataFrame) -> list[str]:
    """Return each row of :func:`get_ranks` as a lineage, with prefixes for the ranks that have one."""
    letters = {rank: f"{letter}__" for letter, rank in zip("dpcofgst", keys.RANKS, strict=True)} | {"kingdom": "k__"}
    prefixes = [letters.get(rank, "") for rank in ranks.columns]
    return [
        "; ".join(prefix + (name if isinstance(name, str) else "") for prefix, name in zip(prefixes, row, strict=True))
        for row in ranks.to_numpy()
    ]


def rank_columns(columns: Iterable[str]) -> list[str]:
    """Pick the columns that are named after a rank, in any letter case, from the broadest rank down."""
    by_rank = {str(column).casefold(): column for column in columns}
    named = [by_rank[rank] for rank in ALL_RANKS if rank in by_rank]
    return named or [column for rank, column in by_rank.items() if _NUMBERED_RANK.fullmatch(rank)]


def tidy_ranks(ranks: pd.DataFrame) -> pd.DataFrame:
    """Return rank columns under lower-case headings, with bare names, and None where a rank is unknown."""
    tidy = ranks.astype(object).map(lambda level: split_prefix(str(level).strip())[1], na_action="ignore")
    tidy = tidy.rename(columns=str.casefold)
    return tidy if "domain" in tidy else tidy.rename(columns={"kingdom": "domain"})


def get_ranks(var: pd.DataFrame) -> pd.DataFrame:
    """Return the ranks of ``var``, from its rank columns or else its lineage column. It may have no columns."""
    if columns := rank_columns(var.columns):
        return tidy_ranks(var[columns])
    return ranks_from_lineages(var[keys.LINEAGE]) if keys.LINEAGE in var else var[[]]


def _name_ranks(levels: list[tuple[str | None, str | None]], by_position: list[str]) -> dict[str, str | None]:
    names: dict[str, str | None] = {}
    for position, (letter, name) in enumerate(levels):
        if letter == "k" and "domain" in names:
            names["kingdom"] = name
        elif letter in RANK_OF_LETTER:
            names[RANK_OF_LETTER[letter]] = name
        elif letter is None and position < len(by_position):
            names.setdefault(by_position[position], name)
    return names
