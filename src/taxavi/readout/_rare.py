"""How far a table's abundances go on below its detection limit.

Three gamma components fit the counts that were read, but give every table much the same tail below one read. Real tails
differ: some keep rising, and some end at a denoiser's threshold. The table's ones and twos tell them apart.
"""

from torch import Tensor

PRIOR_CELLS = 40
LEAST_RATIO, MOST_RATIO = 0.5, 1.6
FALLING_POWER = 1.25  # a tail that is already falling mostly ends soon, and a wrong fill is the worse error


def estimate_rare_odds(counts: Tensor) -> Tensor:
    """Return a factor on the odds that a zero hides a rare taxon, from a sample of the table's non-zero counts.

    Where rates are spread evenly on the log scale, as in Fisher's log-series, ones are twice as common as twos, and the
    factor is 1.
    """
    ones, twos = ((counts.round() == reads).sum() for reads in (1, 2))
    ratio = ((ones + PRIOR_CELLS) / (2 * twos + PRIOR_CELLS)).clamp(LEAST_RATIO, MOST_RATIO)
    return ratio.minimum(ratio**FALLING_POWER)
