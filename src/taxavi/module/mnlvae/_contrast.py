"""The difference between two groups over time, with errors that take subjects as the replicates.

The estimate is generalised least squares on log abundance, under the fitted kernel. The kernel only makes it precise.
Its error comes from how the subjects scatter (Bell and McCaffrey 2002), and so holds even where the kernel is wrong.
"""

import math

import torch
from torch import Tensor

from taxavi.gp import Design, block_rows, gather
from taxavi.module.mnlvae._module import MNLVAEModule
from taxavi.module.mnlvae._taxon_gp import LOG
from taxavi.module.mnlvae._visits import ShareTable, Visits

MAX_KNOTS = 6
N_REFERENCE_TAXA = 100
MIN_REFERENCE_TAXA = 8
MIN_SUBJECTS = 2
# Makes the prior on a group's curve flat, while keeping a curve without data finite.
_FLAT = 1e3


def choose_knots(design: Design, is_a: Tensor) -> Tensor:
    """Return visit times for the corners of the difference: about one for two visits, while both groups are sampled."""
    if is_a.all() or not is_a.any():
        return design.time[:0]
    first = max(design.time[group].min() for group in (is_a, ~is_a))
    last = min(design.time[group].max() for group in (is_a, ~is_a))
    is_inside = (design.time >= first) & (design.time <= last)
    # A treatment that all subjects get at once lies between the other group's visits, but never beside one.
    if not (is_inside[is_a].any() and is_inside[~is_a].any()):
        return design.time[:0]
    times = design.time[is_inside].sort().values
    visits_each = len(design) / len(design.subject.unique())
    count = min(max(math.ceil(visits_each / 2), 2), MAX_KNOTS)
    # The outer knots lie a little inside, where visits on both sides inform them.
    places = torch.linspace(0.25 / count, 1 - 0.25 / count, count, device=times.device)
    return times[(places * (len(times) - 1)).round().long()].unique()


@torch.no_grad()
def estimate_contrast(
    module: MNLVAEModule, visits: Visits, key: str, is_a: Tensor, knots: Tensor, times: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the log2 fold change of group a over b, its standard error and its degrees of freedom.

    Each is ``(times, taxa)``, and NaN where the data cannot say.
    """
    table = ShareTable(visits.samples, module.mean_shares)
    # One floor for all samples, near the detection limit of the shallow ones, so that a zero does not reveal the depth.
    floor = 1 / visits.samples.depth.quantile(0.1).clamp(min=100)

    def log_shares(shares: Tensor, known: Tensor) -> tuple[Tensor, Tensor]:
        """Return centred logs, and how far each taxon's follow a factor on the whole sample: a zero does not."""
        logs, n_known = (shares / floor).log1p().double() / math.log(2), known.sum(0).clamp(min=1)
        return (logs - logs.sum(0) / n_known) * known, (shares / (shares + floor)).sum(0) / n_known

    reference = module.commonest(N_REFERENCE_TAXA)
    shares, known = table[reference]
    logs, response = log_shares(shares, known)
    sample_factor = logs.sum(1, keepdim=True) / (response * known).sum(1, keepdim=True).clamp(min=1)

    change, error, freedom = logs.new_full((3, len(times), table.n_taxa), torch.nan)
    responses, regressions = shares.new_zeros(table.n_taxa), {}
    for taxa in table.chunks():
        shares, known = table[taxa]
        logs, responses[taxa] = log_shares(shares, known)
        logs -= sample_factor * responses[taxa]
        # Taxa with the same missing cells share a regression; most tables need only one.
        patterns, pattern = (known.T[:1], taxa * 0) if known.all() else known.T.unique(dim=0, return_inverse=True)
        for index, rows in enumerate(patterns):
            if is_a[rows].all() or not is_a[rows].any():
                continue
            if (name := rows.cpu().numpy().tobytes()) not in regressions:
                regressions = {name: _Regression(module, visits[rows], key, is_a[rows], knots, times)}
            chosen = taxa[pattern == index]
            change[:, chosen], error[:, chosen], freedom[:, chosen] = regressions[name](logs[rows][:, pattern == index])

    # The mean of the reference taxa moves when a few of them change, and their median hardly does.
    typical = reference[responses[reference] > 0.3]
    if len(typical) >= MIN_REFERENCE_TAXA:
        change -= (change[:, typical] / responses[typical]).nanquantile(
            0.5, dim=1, keepdim=True
        ).nan_to_num() * responses
    return change, error, freedom


class _Regression:
    """The linear maps from a taxon's values to the contrast, and to each subject's part of its error."""

    def __init__(
        self, module: MNLVAEModule, visits: Visits, key: str, is_a: Tensor, knots: Tensor, times: Tensor
    ) -> None:
        design, kernel = visits.design, module.kernel
        curves, depth = _hat_functions(design.time, knots), visits.samples.depth.log()[:, None]
        shared = kernel.features(design.inputs)[LOG].split(kernel.widths, 1)
        others = [part for part, term in zip(shared, kernel.shared, strict=True) if key not in kernel.terms[term]]
        free = torch.cat([curves * (is_a[:, None].float() - 0.5), curves, depth - depth.mean()], 1)
        features = torch.cat([_FLAT * free, *others], 1).double()

        self.stacks = block_rows(design.subject)
        roots = [torch.linalg.cholesky(kernel.blocks(design.inputs, rows)[LOG].double()) for rows in self.stacks]
        self.whiteners = [root.inverse() for root in roots]
        self.features = self._whiten(features)
        gram = sum(part.flatten(0, 1).T @ part.flatten(0, 1) for part in self.features)
        self.covariance = (gram + torch.eye(features.shape[1], device=features.device)).inverse()
        self.readout = _FLAT * _hat_functions(times, knots).double() @ self.covariance[: len(knots)]

        self.weights, influence = [], []
        for part in self.features:
            weights = part @ self.readout.T
            leverage, axes = torch.linalg.eigh(part @ self.covariance @ part.mT)
            # Residuals are too small by the subject's pull on the fit.
            self.weights.append(axes @ (axes.mT @ weights / (1 - leverage).clamp(min=1e-4).sqrt()[..., None]))
            influence.append(weights.square().sum(1))
        self.influence = torch.cat(influence)  # (subjects, times)
        owner = torch.cat(
            [(gather(is_a[:, None], rows).sum(1) * 2 > (rows >= 0).sum(1)[:, None]) for rows in self.stacks]
        )
        self.freedom = _welch_freedom(self.influence, owner)

        at_times, code = _hat_functions(times, knots) > 0, design.subject.unique(return_inverse=True)[1]
        self.is_supported = torch.ones_like(times, dtype=torch.bool)
        margin = 0.05 * (design.time.max() - design.time.min())
        for group in (is_a, ~is_a):
            near = curves.new_zeros(int(code.max()) + 1, len(knots)).index_add_(0, code[group], curves[group])
            self.is_supported &= (((near > 0.2).sum(0) >= MIN_SUBJECTS) | ~at_times).all(1)
            self.is_supported &= (times >= design.time[group].min() - margin) & (
                times <= design.time[group].max() + margin
            )

    def __call__(self, values: Tensor) -> Tensor:
        """Return the estimate, its standard error and its degrees of freedom, ``(3, times, taxa)``."""
        white = self._whiten(values)
        projection = sum(f.flatten(0, 1).T @ y.flatten(0, 1) for f, y in zip(self.features, white, strict=True))
        coefficients = self.covariance @ projection
        parts = zip(self.weights, self.features, white, strict=True)
        squares = torch.cat([(w.mT @ (y - f @ coefficients)).square() for w, f, y in parts])  # (subjects, times, taxa)
        # A small group in which a rare taxon happens to be absent shows no scatter; the pooled variance covers that.
        influence = self.influence[..., None]
        pooled = (squares / influence.clamp(min=1e-300).sqrt()).sum(0) / influence.sqrt().sum(0) * influence.sum(0)
        error = squares.sum(0).maximum(pooled).sqrt()
        result = torch.stack([self.readout @ projection, error, self.freedom[:, None].expand_as(error)])
        return result.where(self.is_supported[:, None], torch.nan)

    def _whiten(self, values: Tensor) -> list[Tensor]:
        return [whitener @ gather(values, rows) for whitener, rows in zip(self.whiteners, self.stacks, strict=True)]


def _welch_freedom(influence: Tensor, is_a: Tensor) -> Tensor:
    """Satterthwaite's degrees of freedom, from each group's effective number of subjects less one for its mean."""
    spread = torch.zeros_like(influence[0])
    for group in (is_a, ~is_a):
        total, squares = (influence * group).sum(0), (influence * group).square().sum(0)
        spread = spread + total.square() / (total.square() / squares.clamp(min=1e-300) - 1).clamp(min=1)
    return influence.sum(0).square() / spread


def _hat_functions(times: Tensor, knots: Tensor) -> Tensor:
    """Return the weights that interpolate linearly between knots, and stay level outside them, ``(times, knots)``."""
    rising = ((times[:, None] - knots[:-1]) / knots.diff()).clamp(0, 1)
    ones = torch.ones_like(times)[:, None]
    return -torch.cat([ones, rising, 0 * ones], 1).diff(dim=1)
