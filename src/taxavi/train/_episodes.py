"""Forecasts to learn from: some visits of a study are hidden, and predicted from the rest."""

from collections.abc import Iterator
from itertools import count

import torch
from torch import Tensor

from taxavi.gp import Design
from taxavi.module.mnlvae import MNLVAEModule, Visits
from taxavi.module.mnlvae._messages import N_COMMUNITY_TAXA, ForecastMessages
from taxavi.module.mnlvae._visits import ShareTable
from taxavi.readout import ForecastCells

EPISODE_VISITS = 10_000
MAX_EPISODES = 40
MAX_EPISODE_STUDY = 6000
EPISODE_TAXA = 320
EPISODE_CELLS = 700_000
GOLDEN_RATIO = (1 + 5**0.5) / 2


def held_out_visits(design: Design) -> Tensor:
    """Mark the visits that the VAE is validated on: the ends of some series, and a few at random."""
    return _some_but_not_all(next(_hide_later_visits(design, 0.15)) | _hide_any_visits(design, 0.075))


@torch.no_grad()
def episodes(module: MNLVAEModule, visits: Visits, unseen_by_vae: Tensor) -> Iterator[ForecastCells]:
    """Hide visits, forecast them from the rest, and yield a sample of their cells."""
    rows = some_subjects(visits.design)
    visits, unseen_by_vae = visits[rows], unseen_by_vae[rows]
    design, latent = visits.design, module.vae.embed(visits.samples)
    taxa, taxon_weight = _episode_taxa(module)
    shares, known = ShareTable(visits.samples, module.mean_shares)[taxa]

    plan: list[Tensor] = []
    n_hidden, later_visits = 0, _hide_later_visits(design, 0.3)
    while n_hidden < EPISODE_VISITS and len(plan) < MAX_EPISODES:
        hidden = _hide_any_visits(design, 0.2) if len(plan) % 2 else next(later_visits)
        plan.append(_some_but_not_all(hidden))
        n_hidden += int(plan[-1].sum())
    for hidden in plan:
        # The VAE half remembers the visits that it was trained on, and would win a trust that it has not earned.
        decoded = shares.new_full((int(hidden.sum()), len(taxa)), torch.nan)
        if (hidden & unseen_by_vae).any():
            forecast = module.vae.predictive(latent[~hidden], design[~hidden], design[hidden & unseen_by_vae])
            decoded[unseen_by_vae[hidden]] = module.vae.mean_composition(*forecast)[:, taxa]
        given = shares[~hidden], known[~hidden]
        community = given[0][:, :N_COMMUNITY_TAXA], given[1][:, :N_COMMUNITY_TAXA]
        messages = ForecastMessages(module.kernel, design[~hidden], design[hidden], community)(*given, decoded)

        # Abundant taxa make up most of the loss, so their cells are drawn more often, and weighted less.
        importance = ((messages[..., 0] / 2).exp() + 0.01) * known[hidden]
        chance = (importance * (EPISODE_CELLS * len(importance) / n_hidden / importance.sum())).clamp(max=1)
        cells = (torch.rand_like(chance) < chance).nonzero(as_tuple=True)
        weight = taxon_weight[cells[1]] / chance[cells] / n_hidden
        yield ForecastCells(messages[cells], shares[hidden][cells], weight)


def _episode_taxa(module: MNLVAEModule) -> tuple[Tensor, Tensor]:
    """Return the commonest taxa, then a sample of the others, and how many taxa each stands for."""
    ranked = module.commonest(len(module.mean_shares))
    common, rare = ranked[: EPISODE_TAXA // 2], ranked[EPISODE_TAXA // 2 :]
    chance = module.mean_shares[rare].sqrt() + 1e-3
    chance = (chance * len(common) / chance.sum()).clamp(max=1) if len(ranked) > EPISODE_TAXA else chance**0
    is_drawn = torch.rand_like(chance) < chance
    return torch.cat([common, rare[is_drawn]]), torch.cat([chance.new_ones(len(common)), 1 / chance[is_drawn]])


def some_subjects(design: Design) -> Tensor:
    """Mark the visits of random subjects, until there are about ``MAX_EPISODE_STUDY``."""
    turn = _turns(design)
    sizes = turn.bincount()
    return (sizes.cumsum(0) - sizes < MAX_EPISODE_STUDY)[turn]


def _hide_later_visits(design: Design, share_of_subjects: float) -> Iterator[Tensor]:
    """Mark the end of some subjects' series, again and again. Now and then that is all of it, as for a new subject.

    Subjects take turns, and each one's cuts are spread evenly: with few subjects, random ones would be lopsided.
    """
    turn, (rank, length) = _turns(design), design.ranks()
    n_subjects = int(turn.max()) + 1
    size = max(1, round(share_of_subjects * n_subjects))
    for first in count(0, size):
        place = (turn - first) % n_subjects
        cut = ((turn + 0.5) / n_subjects + (first + place) // n_subjects * GOLDEN_RATIO) % 1
        yield (place < size) & ((cut < 0.05) | (rank >= ((cut - 0.05) * length).floor().clamp(min=1)))


def _hide_any_visits(design: Design, share: float) -> Tensor:
    return torch.rand_like(design.time) < share


def _some_but_not_all(hidden: Tensor) -> Tensor:
    if 0 < hidden.sum() <= 0.6 * len(hidden):
        return hidden
    return torch.randperm(len(hidden), device=hidden.device) < max(1, len(hidden) // 5)


def _turns(design: Design) -> Tensor:
    """Give the subjects numbers in random order, ``(visits,)``."""
    subjects, code = design.subject.unique(return_inverse=True)
    return torch.randperm(len(subjects), device=code.device)[code]
