"""Log-ratio coordinates of compositions, on tensors."""

from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn

from taxavi._core.tree import Balances

Transform = Literal["clr", "ilr", "alr"]


class LogRatio(nn.Module):
    """The linear map from logs, ``(..., taxa)``, to coordinates, and back up to a constant.

    ALR divides by the last taxon. ILR needs :meth:`set_balances` first. It works on running sums, since the basis of a
    ladder-shaped tree is quadratic in the taxa.
    """

    order: Tensor  # (taxa,)
    edges: Tensor  # (3, balances): the start, middle and end of each balance's run of ``order``
    weights: Tensor  # (3, balances), of the running sums at those edges

    def __init__(self, transform: Transform, n_taxa: int) -> None:
        super().__init__()
        self.transform, self.n_taxa = transform, n_taxa
        self.n_coordinates = n_taxa if transform == "clr" else n_taxa - 1
        for name in ("order", "edges", "weights"):
            self.register_buffer(name, torch.zeros(0))

    def set_balances(self, balances: Balances) -> None:
        """Take the balances of a tree."""
        left, right = balances.weights()
        self.order, self.edges = torch.tensor(balances.order), torch.tensor(np.stack(balances[1:]))
        self.weights = torch.tensor(np.stack([-left, left - right, right]))

    def forward(self, logs: Tensor) -> Tensor:
        """Return the coordinates."""
        if self.transform == "clr":
            return logs - logs.mean(-1, keepdim=True)
        if self.transform == "alr":
            return logs[..., :-1] - logs[..., -1:]
        sums = nn.functional.pad(logs[..., self.order].double().cumsum(-1), (1, 0))
        return (sums[..., self.edges] * self.weights).sum(-2).to(logs.dtype)

    def inverse(self, coordinates: Tensor) -> Tensor:
        """Return logits, whose softmax is the composition."""
        if self.transform == "clr":
            return coordinates
        if self.transform == "alr":
            return nn.functional.pad(coordinates, (0, 1))
        terms = (coordinates[..., None, :] * self.weights).flatten(-2)
        steps = terms.new_zeros(*terms.shape[:-1], self.n_taxa + 1).index_add(-1, self.edges.flatten(), -terms)
        return steps.cumsum(-1)[..., self.order.argsort()].to(coordinates.dtype)

    def contrasts(self, weights: Tensor) -> Tensor:
        """Turn weights on the coordinates into the weights on the logs that give the same sums."""
        if self.transform == "alr":
            return torch.cat([weights, -weights.sum(-1, keepdim=True)], -1)
        return self(weights) if self.transform == "clr" else self.inverse(weights)

    def from_contrasts(self, weights: Tensor) -> Tensor:
        """Undo :meth:`contrasts`."""
        return weights[..., :-1] if self.transform == "alr" else self(weights)
