"""One Gaussian process for each taxon, on several scales. All taxa share the kernel, and so one factorisation."""

from typing import NamedTuple

import torch
from torch import Tensor

from taxavi.gp import AdditiveKernel, Design, Posterior, block_rows, block_statistics, log_marginal_likelihood

PROPORTION, ROOT, LOG, PRESENCE = range(4)
N_SCALES = 4
LOG_FLOOR = 1e-3
PRESENCE_LEVEL = 1e-4

# A handful of hyperparameters is settled by this much data, whatever the size of the study.
MAX_FIT_VISITS = 1500
MAX_FIT_SERIES = 80
N_FIT_TAXA = 64
# Taxa move together, so for the prior on the hyperparameters they count as this many independent series.
EFFECTIVE_TAXA = 10
PRIOR_SPREAD = 2.0


def on_scales(shares: Tensor) -> Tensor:
    """Stack the proportions with their root, log and soft presence. Each is zero at zero, and none uses the depth."""
    return torch.stack([shares, shares.sqrt(), (shares / LOG_FLOOR).log1p(), shares / (shares + PRESENCE_LEVEL)])


class Centred(NamedTuple):
    """Taxa on all scales, less their means, with each missing cell at its expected value."""

    values: Tensor  # (scales, visits, taxa)
    mean: Tensor  # (scales, 1, taxa)

    @classmethod
    def of(cls, posterior: Posterior, shares: Tensor, known: Tensor) -> "Centred":
        """Take proportions, ``(visits, taxa)``, that are zero where they are not known."""
        values = on_scales(shares)
        mean = values.sum(1, keepdim=True) / known.sum(0).clamp(min=1)
        return cls(posterior.fill(values.sub_(mean), ~known), mean)


def fit_kernel(kernel: AdditiveKernel, design: Design, shares: Tensor, known: Tensor) -> None:
    """Maximise the marginal likelihood of some common taxa, ``(visits, taxa)``, near the kernel's present values."""
    kernel.adapt_to(design.inputs)
    design = design.cut(MAX_FIT_SERIES)
    turn = torch.randperm(int(design.subject.max()) + 1, device=shares.device)[design.subject]
    rows = (turn.bincount().cumsum(0) <= MAX_FIT_VISITS)[turn]
    design, shares, known = design[rows], shares[rows], known[rows]
    stacks, start = block_rows(design.subject), [parameter.detach().clone() for parameter in kernel.parameters()]

    # With missing cells this is stochastic EM: they are drawn given the others, and the kernel is fitted again.
    for _ in range(1 if known.all() else 3):
        values = _completed(Posterior(kernel, design), shares, known)
        optimizer = torch.optim.LBFGS(kernel.parameters(), max_iter=16, line_search_fn="strong_wolfe")

        def loss(values: Tensor = values) -> Tensor:
            kernel.zero_grad()
            fit = log_marginal_likelihood(block_statistics(kernel, design.inputs, stacks, values)).sum()
            moved = sum((now - then).square().sum() for now, then in zip(kernel.parameters(), start, strict=True))
            total = (moved / (2 * PRIOR_SPREAD**2 * EFFECTIVE_TAXA) - fit) / len(design)
            total.backward()
            return total

        optimizer.step(loss)
    kernel.zero_grad()


def _completed(posterior: Posterior, shares: Tensor, known: Tensor) -> Tensor:
    """Centre and scale the taxa, and draw each missing cell from its distribution given the known ones."""
    values = Centred.of(posterior, shares, known).values
    spread = ((values * known).square().sum(1, keepdim=True) / known.sum(0).clamp(min=1)).sqrt()
    if not known.all():
        draw = posterior.draw_prior(values.shape[2]) * spread
        values = values + draw - posterior.fill(draw, ~known)
    return values / spread.square().mean(2, keepdim=True).sqrt().clamp(min=1e-12)
