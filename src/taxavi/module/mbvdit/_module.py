"""MbVDiT's parts, and how a batch passes through them."""

from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor, nn

from taxavi.messages import N_GROUPS, TABLE_MESSAGE_SIZES, Cells, Memory, TableMessages, taxon_groups
from taxavi.module.mbvdit._latent import MASKED_SHARE, LatentDiffusion
from taxavi.module.mbvdit._vae import VAE, Decoded
from taxavi.nn import Batch, CovariateShape, FoldLayout, noise_by_sample
from taxavi.readout import CellPosterior, CountReadout

MESSAGE_SIZES = TABLE_MESSAGE_SIZES | {"diffusion": 2, "covariates given": 1}
N_SAMPLING_STEPS = 10
N_PUBLISHED_DRAWS = 8
MIN_EXPECTED_ZEROS = 3.0


class MbVDiTModule(nn.Module):
    """The VAE, its latent diffusion and, if ``refine``, the other messages and the read-out that joins them all."""

    mean_shares: Tensor  # (taxa,)

    def __init__(
        self,
        n_taxa: int,
        covariates: Sequence[CovariateShape],
        *,
        refine: bool,
        backbone: str,
        n_latent: int,
        n_hidden: int,
        n_blocks: int,
    ) -> None:
        super().__init__()
        self.covariates, self.n_latent = list(covariates), n_latent
        self.vae = VAE(n_taxa, n_latent, n_hidden)
        self.diffusion = LatentDiffusion(n_latent, covariates, backbone, n_blocks)
        self.table_messages = TableMessages(covariates) if refine else None
        self.reference = Memory()
        self.readout = CountReadout(sum(MESSAGE_SIZES.values()) if refine else MESSAGE_SIZES["guess"], refine)
        self.register_buffer("mean_shares", torch.zeros(n_taxa))

    @property
    def is_used(self) -> Tensor:
        """For each covariate, whether it has any influence."""
        return self.diffusion.conditions.is_used

    def cells(self, batch: Batch) -> Cells:
        """Return a batch as the messages should see it."""
        cells = Cells.of(batch)
        if self.table_messages is not None:
            cells = self.table_messages.neighbours.recognise(cells)
        # A mask that leaves no zero, where some were expected, is a mask *of* the zeros. They still say a lot.
        expected_zeros = (cells.known * (1 - self.vae.prevalence.mean(0))).sum(1, keepdim=True)
        hides_zeros = (cells.known == cells.seen).all(1, keepdim=True) & (expected_zeros > MIN_EXPECTED_ZEROS)
        hides_zeros |= ~batch.known.any(1, keepdim=True)
        cells = cells._replace(known=torch.where(hides_zeros, batch.measured, batch.known).float())
        return cells.with_covariates(self.is_used)

    def posterior(self, batch: Batch) -> CellPosterior:
        """Return what is true of each cell."""
        return self.readout.posterior(self.messages(self.cells(batch)), batch.counts, batch.known)

    def messages(self, cells: Cells) -> Tensor:
        """Return the messages about each cell, ``(samples, taxa, n_messages)``."""
        if self.table_messages is None:
            messages = self._published_guess(cells)
        else:
            messages = self.table_messages(cells)
            logit, level = self._diffusion_message(cells)
            has_covariate = sum((~values[:, :1].isnan() for values in cells.covariates), torch.zeros_like(logit))
            messages += [logit, level - messages[1], has_covariate / self.is_used.sum().clamp(min=1)]
        return torch.stack(messages).movedim(0, -1)

    def latent(self, batch: Batch) -> Tensor:
        """Return the encoder's mean, averaged over the folds so that all samples share one space."""
        cells = self.cells(batch).of_taxa(self.vae.taxa)
        return self.vae.encode(cells.levels[None], cells.known[None])[0].mean(0)

    def decoded_draws(self, cells: Cells, n_draws: int, seed: int) -> Decoded:
        """Run the sampler and decode each draw: ``(draws, samples, taxa)``."""
        layout, cells = FoldLayout(cells.fold), cells.of_taxa(self.vae.taxa)
        observed = self.vae.encode(layout.split(cells.levels), layout.split(cells.known))[0]
        noise = noise_by_sample(cells.fingerprint + seed, (N_SAMPLING_STEPS + 2, n_draws, self.n_latent))
        noise = layout.split(noise).permute(2, 0, 3, 1, 4).flatten(2, 3)
        observed = observed.repeat(1, n_draws, 1)
        covariates = [layout.split(values).repeat(1, n_draws, 1) for values in cells.covariates]
        if self.table_messages is None:
            # As published: a part of the latent is masked and drawn anew, and the rest is kept.
            is_masked = torch.special.ndtr(noise[0]) < MASKED_SHARE
            latent = self.diffusion.sample(observed, is_masked, covariates, noise[1:]).where(is_masked, observed)
        else:
            latent = self.diffusion.sample(observed, torch.zeros_like(observed).bool(), covariates, noise[1:])
        decoded = self.vae.widen(self.vae.decode(latent))
        by_draw = (values.unflatten(1, (n_draws, -1)).transpose(1, 2) for values in decoded)
        return Decoded(*(layout.merge(values).transpose(0, 1) for values in by_draw))

    def _published_guess(self, cells: Cells) -> list[Tensor]:
        logit, level = self.decoded_draws(cells, N_PUBLISHED_DRAWS, 0)
        return [logit.mean(0), level.mean(0), (2 * self.vae.spread.log()).expand_as(cells.levels)]

    def _diffusion_message(self, cells: Cells) -> Decoded:
        """Decode each group of taxa from the diffusion's posterior given the other groups."""
        layout, cells = FoldLayout(cells.fold), cells.of_taxa(self.vae.taxa)
        groups = taxon_groups(cells.levels.shape[1], cells.levels.device)
        levels, known = layout.split(cells.levels), layout.split(cells.known)
        observed = torch.cat([self.vae.encode(levels, known * (groups != g))[0] for g in range(N_GROUPS)], dim=1)
        covariates = [layout.split(values).repeat(1, N_GROUPS, 1) for values in cells.covariates]
        decoded = self.vae.decode(self.diffusion.posterior_mean(observed, covariates))
        own_group = groups.expand_as(levels).unsqueeze(1)
        decoded = Decoded(*(values.unflatten(1, (N_GROUPS, -1)).gather(1, own_group)[:, 0] for values in decoded))
        return Decoded(*map(layout.merge, self.vae.widen(decoded)))

    def inherit_networks(self, reference: Self, positions: Tensor) -> None:
        """Take over a reference's weights. ``positions`` is its column for each of our taxa, or -1."""
        self.vae.inherit(reference.vae, positions)
        self.diffusion.inherit(reference.diffusion)
        self.readout.load_state_dict(reference.readout.state_dict())
        # Until they are trained, the networks know nothing of this study's covariates, nor of its dropout.
        self.is_used.zero_()
        self.readout.forget_table()

    def inherit_samples(self, reference: Self, positions: Tensor) -> None:
        """Take over the samples that a reference remembers. Our taxa that it lacks are missing in them."""
        if reference.table_messages is not None:
            theirs = reference.table_messages.neighbours.memory.recall()
            counts, known = (values.cpu()[:, positions] * (positions >= 0) for values in (theirs.counts, theirs.known))
            has_reads = counts.any(1)
            self.reference.store(counts[has_reads], known[has_reads])

    @torch.no_grad()
    def forget_samples(self) -> None:
        """Replace the remembered samples by mosaics, and refit what they could be recovered from."""
        self.reference = Memory()
        if self.table_messages is not None:
            self.table_messages.forget_samples()
            self.is_used.zero_()  # the mosaics have no covariates
