"""MNLVAE as published (Öğretir, Lähdesmäki and Norton 2023): a multinomial VAE with a Gaussian-process prior."""

from collections.abc import Iterator

import pyro
import pyro.distributions as dist
import torch
from pyro.infer import Trace_ELBO
from torch import Tensor, nn

from taxavi.gp import AdditiveKernel, Design, InducingPosterior, Posterior, Predictor
from taxavi.module.mnlvae._log_ratio import LogRatio, Transform
from taxavi.module.mnlvae._prior import LatentPrior
from taxavi.nn import Batch, Samples, copy_taxa

N_DRAWS = 128
# Added to proportions before their log is taken. Unlike a pseudocount, it does not tell the encoder the depth.
FLOOR = 1e-3
INPUT_SCALE = 0.25
_ABSENT = -1e4


class LongitudinalVAE(nn.Module):
    """The encoder, the decoder and the latent prior.

    Parameters
    ----------
    n_taxa, transform
        The width of the table, and the coordinates that the networks use.
    kernel
        One output for each latent dimension.
    n_hidden
        The width of the one hidden layer of each network.
    max_reads
        Deeper samples are weighted down to this many reads. None gives the plain multinomial likelihood.
    """

    centre: Tensor
    noise: Tensor

    def __init__(
        self, n_taxa: int, transform: Transform, kernel: AdditiveKernel, n_hidden: int, max_reads: float | None
    ) -> None:
        super().__init__()
        n_latent, self.max_reads = kernel.n_outputs, max_reads
        self.log_ratio = LogRatio(transform, n_taxa)
        # The two outer layers are the only ones that know the taxa.
        self.read = nn.Linear(self.log_ratio.n_coordinates, n_hidden)
        self.encoder = nn.Sequential(nn.Softplus(), nn.Linear(n_hidden, 2 * n_latent))
        self.decoder = nn.Sequential(nn.Linear(n_latent, n_hidden), nn.Softplus())
        self.write = nn.Linear(n_hidden, self.log_ratio.n_coordinates)
        self.kernel, self.inducing = kernel, InducingPosterior(kernel)
        self.register_buffer("centre", torch.zeros(n_taxa))
        # Fixed, evenly spread draws make a forecast repeatable, and independent of the rows asked for with it.
        points = torch.quasirandom.SobolEngine(n_latent, scramble=True, seed=0).draw(N_DRAWS)
        self.register_buffer("noise", torch.special.ndtri(points.clamp(1e-3, 1 - 1e-3))[:, None])

    @torch.no_grad()
    def start_from(self, mean_shares: Tensor) -> None:
        """Centre the encoder's input on the mean composition, and let the decoder start there."""
        self.centre = (mean_shares + FLOOR).log()
        self.write.weight.mul_(0.1)
        self.write.bias.copy_(self.log_ratio((mean_shares + 1e-7).log()))

    def adapt_to(self, design: Design) -> None:
        """Put the inducing points where the visits are, and start ``q(u)`` at the prior."""
        self.kernel.adapt_to(design.inputs)
        self.inducing = InducingPosterior(self.kernel)

    @torch.no_grad()
    def inherit(self, other: "LongitudinalVAE", positions: Tensor) -> None:
        """Take over a reference's networks. ``positions`` is its column for each of our taxa, or -1."""
        self.kernel.copy_from(other.kernel)
        self.encoder.load_state_dict(other.encoder.state_dict())
        self.decoder.load_state_dict(other.decoder.state_dict())

        def by_taxon(theirs: Tensor) -> Tensor:
            ours = self.centre.new_zeros(len(theirs), len(self.centre))
            copy_taxa(ours, theirs, positions, dim=1)
            return ours

        first, last = other.read, other.write
        self.read.weight.copy_(self.log_ratio.from_contrasts(by_taxon(other.log_ratio.contrasts(first.weight))))
        self.read.bias.copy_(first.bias)
        # The input keeps the reference's centre, so that a composition has the same latent vector in both models.
        theirs, own_logits = other.decode(other.noise[:, 0]).mean(0), self.log_ratio.inverse(self.write.bias)
        copy_taxa(self.centre, other.centre, positions)
        is_matched = (positions >= 0).to(own_logits.device)
        weight = by_taxon(other.log_ratio.inverse(last.weight.T))
        logits, bias = by_taxon(torch.stack([theirs, other.log_ratio.inverse(last.bias)]))
        # Taxa that the reference lacks start at their mean share of the new study.
        shift = logits[is_matched].logsumexp(0) - own_logits[is_matched].logsumexp(0)
        self.write.weight.copy_(self.log_ratio(weight).T)
        self.write.bias.copy_(self.log_ratio(torch.where(is_matched, bias, own_logits + shift)))

    def model(self, batch: Batch, design: Design, share: float) -> None:
        """Generate the reads of some whole subjects, who make up ``share`` of the study."""
        latent = pyro.sample("z", LatentPrior(self.kernel, self.inducing, design, share, learn=self.training))
        # Given the total of the known cells, they are multinomial among themselves.
        logits = self.decode(latent).masked_fill(~batch.known, _ABSENT)
        depth = batch.counts.sum(1).clamp(min=1)
        weight = (self.max_reads / depth).clamp(max=1) if self.max_reads else 1.0
        with pyro.plate("visits", len(design), device=str(depth.device)), pyro.poutine.scale(scale=weight):
            # Validation would insist on whole counts with one total.
            pyro.sample("reads", dist.Multinomial(logits=logits, validate_args=False), obs=batch.counts)

    def guide(self, batch: Batch, design: Design, share: float) -> None:
        """Draw the latent values from the encoder."""
        pyro.sample("z", dist.Normal(*self.encode(batch), validate_args=False).to_event(2))

    def loss(self, batch: Batch, design: Design, share: float) -> Tensor:
        """Return an unbiased estimate of the whole study's negative ELBO."""
        # With Pyro's checks off, a NaN loss reaches the training loop, which explains it.
        with pyro.validation_enabled(False):
            return Trace_ELBO().differentiable_loss(self.model, self.guide, batch, design, share) / share

    def encode(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return the mean and standard deviation of ``q(z)``, each ``(visits, latent)``."""
        shares = batch.counts / batch.counts.sum(1, keepdim=True).clamp(min=1e-30)
        coordinates = self.log_ratio(((shares + FLOOR).log() - self.centre) * batch.known)
        mean, raw_scale = self.encoder(self.read(coordinates * INPUT_SCALE)).chunk(2, -1)
        return mean, nn.functional.softplus(raw_scale - 1) + 1e-4

    def decode(self, latent: Tensor) -> Tensor:
        """Map ``(..., latent)`` to the logits of the taxa."""
        # The inverse transform is linear, so it can be applied to the last layer rather than to every visit.
        weight, bias = self.log_ratio.inverse(self.write.weight.T), self.log_ratio.inverse(self.write.bias)
        return nn.functional.linear(self.decoder(latent), weight.T, bias)

    @torch.no_grad()
    def embed(self, samples: Samples) -> Tensor:
        """Return the encoder's means, ``(visits, latent)``."""
        return torch.cat([self.encode(batch)[0] for _, batch in samples.batches()])

    @torch.no_grad()
    def predictive(self, latent: Tensor, known: Design, wanted: Design) -> tuple[Tensor, Tensor]:
        """Return the mean and standard deviation of ``z`` at the wanted visits, each ``(wanted, latent)``."""
        predictor = Predictor(Posterior(self.kernel, known), wanted)
        return predictor(latent.T[..., None])[0][..., 0].T, predictor.variance.T.sqrt()

    @torch.no_grad()
    def leave_one_out(self, latent: Tensor, design: Design) -> tuple[Tensor, Tensor]:
        """Return the mean and standard deviation of each visit's ``z`` given all others, each ``(visits, latent)``."""
        posterior, values = Posterior(self.kernel, design), latent.T[..., None]
        residuals = values - posterior.features @ posterior.weights(values)
        mean, scale = latent.clone(), torch.empty_like(latent)
        for group in posterior.subject_groups(len(design)):
            mean[group.rows] -= group.surprise(residuals[:, group.rows])[..., 0].T
            scale[group.rows] = group.variance.T.sqrt()
        return mean, scale

    @torch.no_grad()
    def quantiles(self, mean: Tensor, scale: Tensor, levels: Tensor) -> Tensor:
        """Return quantiles of the decoded composition, ``(levels, visits, taxa)``."""
        return torch.cat([draws.quantile(levels, dim=0) for draws in self._draws(mean, scale)], 1)

    @torch.no_grad()
    def mean_composition(self, mean: Tensor, scale: Tensor) -> Tensor:
        """Average the decoded composition over a Gaussian in the latent space, ``(visits, taxa)``."""
        return torch.cat([draws.mean(0) for draws in self._draws(mean, scale)])

    def _draws(self, mean: Tensor, scale: Tensor) -> Iterator[Tensor]:
        """Yield compositions, ``(draws, visits, taxa)``, a few visits at a time."""
        size = max(1, 2**19 // (N_DRAWS * len(self.centre)))
        for some_means, scales in zip(mean.split(size), scale.split(size), strict=True):
            yield self.decode(some_means + scales * self.noise).softmax(-1)
