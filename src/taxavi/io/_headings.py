"""The names that tools and people give to their columns."""

import re
from functools import lru_cache

FEATURE_ID = re.compile(
    r"x?(z?otus?|asvs?|esv|features?|taxon|taxa|motu|clade|representativesequence)(ids?|names?|number)?"
)
SAMPLE_ID = re.compile(r"x?samples?(ids?|names?)?")
LINEAGE = re.compile(r"(consensus)?(taxonomy|lineage)|taxon|classification")
TAXID = re.compile(r"(ncbi|clade)?tax(onomy)?id")
_OTHER_ID = re.compile(r"id|name|pathway|genefamily.*")


@lru_cache(maxsize=100_000)
def plain(heading: str) -> str:
    """Reduce a heading to lower-case letters and digits, so that ``#OTU ID`` and ``otu_id`` are one."""
    return re.sub(r"[\W_]+", "", heading.casefold())


def names_ids(heading: str) -> bool:
    """Tell whether this is a usual heading for a table's first column."""
    return any(pattern.fullmatch(plain(heading)) for pattern in (FEATURE_ID, SAMPLE_ID, LINEAGE, _OTHER_ID))
