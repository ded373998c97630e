"""How MNLVAE is fitted: the per-taxon kernel, then the VAE, then the two read-outs on visits hidden from the rest."""

import math

import torch
from torch import Tensor

from taxavi.gp import pad_groups
from taxavi.messages import Cells
from taxavi.module.mnlvae import MNLVAEModule, Visits
from taxavi.module.mnlvae._taxon_gp import N_FIT_TAXA, fit_kernel
from taxavi.module.mnlvae._visits import ShareTable
from taxavi.nn import mean_shares
from taxavi.readout import CompositionReadout, ForecastCells
from taxavi.train._counts import fit_count_readout
from taxavi.train._episodes import episodes, held_out_visits, some_subjects
from taxavi.train._runner import Runner
from taxavi.train._stage import Stage

MAX_SERIES = 20  # visits in one block of the latent prior
BATCH_VISITS = 128
MAX_VALIDATION_CELLS = 2**19

FORECAST_EPOCHS = 4
MIN_FORECAST_STEPS, MAX_FORECAST_STEPS = 48, 1100
STEPS_PER_VISIT, AMPLE_TAXA, BOLD_STEPS = 2.5, 60, 600

MAX_SUMMARY_CELLS = 2**23
MAX_COUNT_CELLS = 2**17


def fit_mnlvae(module: MNLVAEModule, visits: Visits, runner: Runner, is_pretrained: bool) -> None:
    """Train on ``visits``, which all have reads, after :func:`fit_statistics`."""
    held_out = held_out_visits(visits.design)
    runner.fit(_vae_stage(module, visits, held_out, is_pretrained))
    if module.readout is None:
        return
    cells = ForecastCells._make(map(torch.cat, zip(*episodes(module, visits, held_out), strict=True)))
    runner.fit(_forecast_stage(module.readout, cells, _forecast_steps(visits), is_pretrained))

    n_visits = max(128, MAX_COUNT_CELLS // visits.samples.n_taxa)
    is_learner = torch.randperm(len(visits), device=runner.device) < n_visits
    batches = ((batch, messages) for _, batch, messages in module.count_messages(visits, is_learner))
    fit_count_readout(module.count_readout, visits.samples.subset(is_learner), batches, runner, is_pretrained)


def fit_statistics(module: MNLVAEModule, visits: Visits) -> None:
    """Fit all that is not a network. It is quick and deterministic, so under DDP every rank does it alike."""
    module.mean_shares = mean_shares(visits.samples)
    table = ShareTable(visits.samples, module.mean_shares)
    fit_kernel(module.kernel, visits.design, *table[module.commonest(N_FIT_TAXA)])
    module.vae.adapt_to(visits.design)
    if module.readout is not None:
        rows = torch.randperm(len(visits), device=visits.samples.device)[: max(128, MAX_SUMMARY_CELLS // table.n_taxa)]
        cells = Cells.of(visits.samples[rows])
        module.taxon_summary.fit(cells)
        module.sample_summary.fit(cells)


def _vae_stage(module: MNLVAEModule, visits: Visits, held_out: Tensor, is_pretrained: bool) -> Stage:
    vae, training, checked = module.vae, visits[~held_out], visits[held_out]
    pieces = training.design.cut(MAX_SERIES)
    members = pad_groups(pieces.subject)

    def loss(units: Tensor) -> Tensor:
        rows = members[units]
        rows = rows[rows >= 0]
        return vae.loss(training.samples[rows], pieces[rows], len(units) / len(members)) / reads

    reads = training.samples.depth.clamp(max=vae.max_reads or math.inf).sum()
    basis = training[some_subjects(training.design)]
    checked = checked[torch.isin(checked.design.subject, basis.design.subject).long().argsort(descending=True)]
    checked = checked[torch.arange(len(checked), device=reads.device) < MAX_VALIDATION_CELLS // len(module.mean_shares)]
    truth = checked.samples[:]

    def validate() -> Tensor:
        """Return the cross-entropy of the held-out visits under their forecast."""
        forecast = vae.mean_composition(*vae.predictive(vae.embed(basis.samples), basis.design, checked.design))
        forecast = forecast / (forecast * truth.known).sum(1, keepdim=True).clamp(min=1e-12)
        return -((truth.counts * (forecast + 1e-9).log()).sum(1) / checked.samples.depth).mean()

    # As a message, the VAE is worth few steps; as the whole model, it is trained until held-out visits stop gaining.
    epochs, learning_rate = (4, 0.04) if module.readout is not None else (40, 0.03)
    return Stage(
        name="vae",
        module=vae,
        loss=loss,
        validate=validate,
        n_units=len(members),
        batch_size=max(2, round(BATCH_VISITS * len(members) / len(training))),
        epochs=epochs,
        steps_per_epoch=round(25 * min(max(1, len(training) / 1000), 16)),
        learning_rate=learning_rate / (3 if is_pretrained else 1),
        patience=15,
    )


def _forecast_steps(visits: Visits) -> int:
    """Episodes reuse the same few visits of a small study, which longer training would learn by heart."""
    steps = STEPS_PER_VISIT * len(visits) * min(1, visits.samples.n_taxa / AMPLE_TAXA)
    return round(min(max(steps, MIN_FORECAST_STEPS), MAX_FORECAST_STEPS))


def _forecast_stage(readout: CompositionReadout, cells: ForecastCells, steps: int, is_pretrained: bool) -> Stage:
    cells = cells._replace(weight=cells.weight * len(cells.weight))
    if not is_pretrained:
        readout.standardise(cells.messages)
    usual_error = cells.squared_error() + 1e-6
    maturity = min(1.0, steps / BOLD_STEPS) ** 2  # a larger study bears larger steps and less decay
    return Stage(
        name="forecast",
        module=readout,
        loss=lambda units: readout.loss(cells.take(units), usual_error),
        n_units=len(cells.shares),
        batch_size=2048,
        epochs=FORECAST_EPOCHS,
        steps_per_epoch=steps // FORECAST_EPOCHS,
        learning_rate=(0.012 + 0.013 * maturity) / (3 if is_pretrained else 1),
        weight_decay=0.2 - 0.15 * maturity,
    )
