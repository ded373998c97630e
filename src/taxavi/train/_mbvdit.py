"""How MbVDiT is fitted: statistics in closed form, then the VAE, the diffusion model and the read-out."""

import torch
from torch import Tensor

from taxavi.messages import SELF_SUFFICIENT, Cells, FactorMessage, select_covariates
from taxavi.module.mbvdit import MESSAGE_SIZES, MbVDiTModule
from taxavi.nn import Batch, Samples, mean_shares
from taxavi.readout import CountReadout
from taxavi.train._counts import fit_count_readout
from taxavi.train._mbvdit_stages import LatentStages, given_covariates
from taxavi.train._runner import Runner

MAX_REMEMBERED = 4096
MAX_REMEMBERED_CELLS = 2**25
MAX_READOUT_SAMPLES = 2048
MAX_READOUT_CELLS = 2**23
MIN_CAPACITY = 256
MAX_TRIAL_SAMPLES = 512  # of a reference, to find out whether it helps


def fit_mbvdit(module: MbVDiTModule, samples: Samples, runner: Runner, is_pretrained: bool) -> None:
    """Train on ``samples``, which all have reads."""
    fit_statistics(module, samples)
    stages = LatentStages(module, samples, is_pretrained)
    runner.fit(stages.vae())
    runner.fit(stages.published_diffusion() if module.table_messages is None else stages.diffusion())

    def messages(batch: Batch) -> Tensor:
        is_given = given_covariates(len(batch.counts), module.is_used)
        return module.messages(module.cells(batch).with_covariates(is_given))

    if is_pretrained and module.table_messages is not None and len(samples) >= SELF_SUFFICIENT:
        # Such a study trains a better read-out afresh than by adjusting one that learnt another table's zeros.
        module.readout, is_pretrained = CountReadout(sum(MESSAGE_SIZES.values())).to(runner.device), False
    learners = _at_most(samples, _capacity(samples, MAX_READOUT_SAMPLES, MAX_READOUT_CELLS))
    batches = ((batch, messages(batch)) for _, batch in learners.batches())
    fit_count_readout(module.readout, learners, batches, runner, is_pretrained)


@torch.no_grad()
def fit_statistics(module: MbVDiTModule, samples: Samples) -> None:
    """Fit all that needs no gradient. A reference's samples join in if they help to predict the study's own."""
    capacity = _capacity(samples, MAX_REMEMBERED, MAX_REMEMBERED_CELLS)
    remembered = _at_most(samples, capacity)
    own = Cells.of(remembered[:]).distinct()
    module.diffusion.conditions.use(select_covariates(own, module.covariates))
    own = pooled = own.with_covariates(module.is_used)
    if len(module.reference):
        theirs = module.reference.recall()
        theirs = theirs.take(torch.randperm(len(theirs.counts), device=samples.device)[: capacity - len(own.counts)])
        if _level_error(own.join(theirs.take(slice(MAX_TRIAL_SAMPLES))).distinct(), own) < _level_error(own, own):
            pooled = own.join(theirs).distinct()

    module.mean_shares = mean_shares(remembered)
    module.vae.centre_on(pooled)
    if module.table_messages is not None:
        module.table_messages.fit(own, pooled)


def _level_error(training: Cells, test: Cells) -> Tensor:
    taxa, message = test.most_prevalent(), FactorMessage()
    training, test = training.of_taxa(taxa), test.of_taxa(taxa)
    message.fit(training)
    return ((message(test)[0] - test.levels[:, message.taxa]) * test.seen[:, message.taxa]).square().sum()


def _capacity(samples: Samples, max_samples: int, max_cells: int) -> int:
    return max(MIN_CAPACITY, min(max_samples, max_cells // samples.n_taxa))


def _at_most(samples: Samples, count: int) -> Samples:
    return samples.subset(torch.randperm(len(samples), device=samples.device)[:count])
