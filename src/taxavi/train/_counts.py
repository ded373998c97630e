"""Fits a :class:`~taxavi.readout.CountReadout`, for either model."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from taxavi.nn import Batch, Samples
from taxavi.readout import CountReadout, TrainingCells, estimate_dropout_rate, estimate_rare_odds
from taxavi.train._runner import Runner
from taxavi.train._stage import Stage

MAX_CELLS = 300_000  # of each kind, non-zero and zero
MAX_VALIDATION_CELLS = 10_000
VALIDATION_SHARE = 0.1
BATCH_SIZE = 512
EPOCHS = 10
# Steps by the number of non-zero cells. A tiny table is soon learnt by heart.
STEPS = {1200: 100, 4800: 400, 40_000: 400, 150_000: 1500}


def fit_count_readout(
    readout: CountReadout,
    samples: Samples,
    batches: Iterable[tuple[Batch, Tensor]],
    runner: Runner,
    is_pretrained: bool = False,
) -> None:
    """Train the read-out, and estimate the table's dropout rate and its tail of rare taxa.

    Parameters
    ----------
    samples
        The samples to learn from, all with reads. A few thousand are plenty.
    batches
        The same samples, each batch with its messages, ``(samples, taxa, n_messages)``.
    is_pretrained
        Whether the read-out comes from a reference, whose scaling of the messages must then stay.
    """
    seen, zeros = _collect(samples, batches)
    if readout.network is not None:
        if not is_pretrained:
            readout.network.standardise(torch.cat([seen.messages[:20_000], zeros.messages[:20_000]]))
        runner.fit(_stage(readout, seen, zeros, is_pretrained))
    readout.dropout_rate = estimate_dropout_rate(readout, seen, zeros)
    readout.rare_odds = estimate_rare_odds(seen.counts)


@torch.no_grad()
def _collect(samples: Samples, batches: Iterable[tuple[Batch, Tensor]]) -> list[TrainingCells]:
    """Draw non-zero cells and zeros separately, each kind in random order, since the first may be very rare."""
    n_seen = int(samples.row_length.sum())
    shares = [min(1.0, MAX_CELLS / max(n, 1)) for n in (n_seen, len(samples) * samples.n_taxa - n_seen)]
    kinds: tuple[list[TrainingCells], ...] = ([], [])
    for batch, messages in batches:
        is_seen, luck = batch.counts > 0, torch.rand_like(batch.counts)
        for kind, is_kind, share in zip(kinds, (is_seen, batch.known & ~is_seen), shares, strict=True):
            cells = (is_kind & (luck < share)).nonzero(as_tuple=True)
            counts = batch.counts[cells]
            kind.append(TrainingCells(messages[cells], counts, torch.full_like(counts, 1 / share)))
    joined = [TrainingCells._make(map(torch.cat, zip(*kind, strict=True))) for kind in kinds]
    if len(joined[1].counts) < 2:
        # A table without zeros gets two of next to no weight, so that all else can stay as it is.
        joined[1] = TrainingCells(joined[0].messages[:2], joined[0].counts[:2] * 0, joined[0].weight[:2] * 1e-2)
    return [cells.take(torch.randperm(len(cells.counts), device=cells.counts.device)) for cells in joined]


def _stage(readout: CountReadout, seen: TrainingCells, zeros: TrainingCells, is_pretrained: bool) -> Stage:
    def split(cells: TrainingCells) -> tuple[TrainingCells, TrainingCells]:
        n_held_out = min(max(1, int(VALIDATION_SHARE * len(cells.counts))), MAX_VALIDATION_CELLS)
        return cells.take(slice(n_held_out, None)), cells.take(slice(n_held_out))

    training, validation = zip(split(seen), split(zeros), strict=True)
    totals = [float(cells.weight.sum()) for cells in (seen, zeros)]

    def loss_of(parts: Iterable[TrainingCells]) -> Tensor:
        # Each kind counts as much as it does in the table, however many of its cells are at hand.
        weighted = [p._replace(weight=p.weight * (t / p.weight.sum())) for p, t in zip(parts, totals, strict=True)]
        return readout.loss(*weighted)

    n_seen = len(training[0].counts)
    steps = int(np.interp(n_seen, list(STEPS), list(STEPS.values())))
    # On a small table the network would learn to recognise single taxa, and their zeros, by heart.
    learning_rate, weight_decay = 1e-2, 0.3 * (30_000 / max(n_seen, 3000)) ** 0.75
    if is_pretrained:
        steps, learning_rate, weight_decay = steps // 2, 2e-3, 0.1
    return Stage(
        name="readout",
        module=readout,
        loss=lambda units: loss_of(cells.take(units % len(cells.counts)) for cells in training),
        n_units=max(len(cells.counts) for cells in training),
        batch_size=BATCH_SIZE,
        epochs=EPOCHS,
        steps_per_epoch=steps // EPOCHS,
        learning_rate=learning_rate,
        weight_decay=weight_decay,
        validate=lambda: loss_of(validation),
    )
