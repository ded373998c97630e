"""Every AnnData key that taxavi reads or writes by itself."""

RANKS = ("domain", "phylum", "class", "order", "family", "genus", "species", "strain")
"""``var``: one column for each taxonomic rank that is known, from the broadest down."""

LINEAGE = "taxonomy"
"""``var``: each taxon's lineage as one text."""

RANK = "rank"
"""``uns``: the one rank that the taxa are at, if they were selected or collapsed to it."""

TREE = "tree"
"""``uns``: the phylogeny as Newick text."""

UNCLASSIFIED = "unclassified"
"""``obs``: reads that were assigned to no taxon of the table."""

TOTAL_READS = "total_reads"
"""``obs``: all the reads that a profiler was given."""

MEASURED = "measured"
"""``varm``: a boolean frame of taxa by cohorts. Where it is false, the cohort's zeros mean "not measured"."""

COHORT_KEY = "cohort_key"
"""``uns``: the name of the ``obs`` column whose values are the columns of ``varm[MEASURED]``."""

SETUP = "_taxavi_setup"
"""``uns``: for each model class, the arguments of its last ``setup_anndata`` call, as JSON."""
