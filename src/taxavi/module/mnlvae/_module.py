"""All that MNLVAE learns, and how its parts work together."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn

from taxavi.gp import TIME, AdditiveKernel, Covariate, Design, Posterior, Term
from taxavi.messages import Cells, SampleSummary, TaxonSummary
from taxavi.module.mnlvae._left_out import LeftOut, leave_visits_out
from taxavi.module.mnlvae._log_ratio import Transform
from taxavi.module.mnlvae._messages import N_COMMUNITY_TAXA, N_MESSAGES, ForecastMessages
from taxavi.module.mnlvae._taxon_gp import LOG, LOG_FLOOR, N_SCALES, PRESENCE, PROPORTION, ROOT, Centred, on_scales
from taxavi.module.mnlvae._vae import LongitudinalVAE
from taxavi.module.mnlvae._visits import ShareTable, Visits, VisitStore
from taxavi.nn import Batch, whole_depth
from taxavi.readout import CompositionReadout, CountReadout

LATENT_KNOTS = 12
TAXON_KNOTS = 80
# Real samples scatter far more than a multinomial of their depth, which would drown the prior.
MAX_READS = 400
N_COUNT_MESSAGES = 19


class MNLVAEModule(nn.Module):
    """The published VAE, the per-taxon processes, the two read-outs, and the training visits.

    Parameters
    ----------
    terms, covariates
        The additive kernel, which the latent and the per-taxon processes both use. Time is column 0 of the inputs.
    refine
        Without it there are no read-out networks, and every forecast is the VAE's.
    """

    mean_shares: Tensor
    clock: Tensor

    def __init__(
        self,
        n_taxa: int,
        terms: Sequence[Term],
        covariates: dict[str, Covariate],
        *,
        transform: Transform,
        n_latent: int,
        n_hidden: int,
        refine: bool,
    ) -> None:
        super().__init__()
        covariates = covariates | {TIME: Covariate("continuous", 0)}
        latent_kernel = AdditiveKernel(terms, covariates, n_latent, LATENT_KNOTS)
        self.vae = LongitudinalVAE(n_taxa, transform, latent_kernel, n_hidden, MAX_READS if refine else None)
        self.kernel = AdditiveKernel(terms, covariates, N_SCALES, TAXON_KNOTS)
        self.readout = CompositionReadout(N_MESSAGES) if refine else None
        self.taxon_summary, self.sample_summary = TaxonSummary(), SampleSummary()
        self.count_readout = CountReadout(N_COUNT_MESSAGES, refine)
        self.store = VisitStore()
        self.register_buffer("mean_shares", torch.full((n_taxa,), 1 / n_taxa))
        # The origin and unit of time, and whether it is a date: the model's business, but saved with the rest.
        self.register_buffer("clock", torch.zeros(3, dtype=torch.float64))

    def commonest(self, count: int) -> Tensor:
        """Return the columns of the most abundant taxa."""
        return self.mean_shares.argsort(descending=True, stable=True)[:count]

    @torch.no_grad()
    def forecast(self, known: Visits, wanted: Design, levels: Tensor) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """Yield some taxa, their unnormalised means, ``(wanted, taxa)``, and quantiles, ``(levels, wanted, taxa)``."""
        latent = self.vae.predictive(self.vae.embed(known.samples), known.design, wanted)
        decoded = self.vae.mean_composition(*latent)
        if self.readout is None:
            yield torch.arange(decoded.shape[1], device=levels.device), decoded, self.vae.quantiles(*latent, levels)
            return
        table = ShareTable(known.samples, self.mean_shares)
        messages = ForecastMessages(self.kernel, known.design, wanted, table[self.commonest(N_COMMUNITY_TAXA)])
        # A handful of subjects understates how far one can stray, once its own visits no longer hold it.
        doubt = 4 / max(len(known.design.subject.unique()), 3) ** 2 * (1 - messages.nearness.amax(0))
        for taxa in table.chunks(4 * len(wanted)):
            yield taxa, *self.readout.forecast(messages(*table[taxa], decoded[:, taxa]), levels, doubt)

    @torch.no_grad()
    def count_messages(self, visits: Visits, is_wanted: Tensor) -> Iterator[tuple[Tensor, Batch, Tensor]]:
        """Yield rows, their batch, and the count read-out's messages, none of which saw its own cell."""
        if self.readout is not None:
            for left_out in leave_visits_out(self.kernel, visits, self.mean_shares, is_wanted):
                yield left_out.rows, left_out.batch, self._refined_messages(left_out)
            return
        mean, scale = self.vae.leave_one_out(self.vae.embed(visits.samples), visits.design)
        wanted = is_wanted.nonzero()[:, 0]
        for part, batch in visits.samples.subset(wanted).batches():
            shares = self.vae.mean_composition(mean[wanted[part]], scale[wanted[part]])
            rate = shares * whole_depth(batch, self.mean_shares)
            # A geometric count with that mean has these odds of being non-zero, and about this level if it is.
            yield wanted[part], batch, torch.stack([(rate + 1e-9).log(), (rate + 2).log(), torch.zeros_like(rate)], -1)

    def _refined_messages(self, left_out: LeftOut) -> Tensor:
        cells, mean = Cells.of(left_out.batch), left_out.mean
        prevalence, usual_level, *of_taxon = self.taxon_summary(cells)
        depth, *of_sample = self.sample_summary(cells, prevalence.sigmoid(), usual_level)
        shares = [mean[PROPORTION], mean[ROOT].clamp(min=0).square(), mean[LOG].expm1() * LOG_FLOOR]
        levels = [(share.clamp(0, 1) * depth.exp()).log1p() for share in shares]
        guess = (levels[ROOT] + usual_level) / 2
        messages = [
            *(prevalence, guess, of_taxon[0].log()),
            *(level - guess for level in levels),
            *(mean[PRESENCE], (mean[PRESENCE].clamp(0, 1) * 0.98 + 0.01).logit(), usual_level - guess),
            *(*of_taxon[1:], depth, *of_sample),
            *(left_out.variance[scale, :, None].log() for scale in (ROOT, PRESENCE)),
        ]
        return torch.stack([message.expand_as(guess) for message in messages], -1)

    @torch.no_grad()
    def surprise(self, visits: Visits, is_wanted: Tensor) -> Tensor:
        """Return each wanted visit's squared Hellinger distance from its prediction, over the predictive variance."""
        scores = self.mean_shares.new_full((len(visits),), torch.nan)
        for rows, batch, mean, variance in leave_visits_out(self.kernel, visits, self.mean_shares, is_wanted):
            error = (on_scales(batch.counts / whole_depth(batch, self.mean_shares)) - mean)[ROOT] * batch.known
            known_share = (batch.known * self.mean_shares).sum(1)
            scores[rows] = error.square().sum(1) / variance[ROOT] / known_share.clamp(min=0.02)
        return scores

    @torch.no_grad()
    def explained_variance(self, visits: Visits) -> Tensor:
        """Split each taxon's variance on the log scale among the terms and the noise, ``(terms + 1, taxa)``."""
        posterior, table, parts = (
            Posterior(self.kernel, visits.design),
            ShareTable(visits.samples, self.mean_shares),
            [],
        )
        for taxa in table.chunks(len(self.kernel.terms) * len(visits)):
            shares, known = table[taxa]
            values = Centred.of(posterior, shares, known).values
            # The components add up to the values, so their covariances with the values add up to the variance.
            covariances = (posterior.components(values)[:, LOG] * values[LOG] * known).sum(1)
            parts.append(covariances.clamp(min=0) / known.sum(0).clamp(min=1))
        return torch.cat(parts, 1)
