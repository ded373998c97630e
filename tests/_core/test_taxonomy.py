import pandas as pd
import pytest

from taxavi._core.taxonomy import ranks_from_lineages


@pytest.mark.parametrize(
    ("lineage", "ranks"),
    [
        ("Root;B;;C", {"domain": "B", "class": "C"}),
        ("D_0__B;D_1__P", {"domain": "B", "phylum": "P"}),
        ("d__Eukaryota; k__Fungi; g__X", {"domain": "Eukaryota", "kingdom": "Fungi", "genus": "X"}),
        (";".join("abcdefgh"), {f"rank_{level}": name for level, name in enumerate("abcdefgh", 1)}),
    ],
)
def test_levels_get_their_ranks(lineage, ranks):
    assert ranks_from_lineages(pd.Series([lineage])).iloc[0].dropna().to_dict() == ranks
