"""Messages about the cells of visits that are not known, from those that are."""

import torch
from torch import Tensor

from taxavi.gp import AdditiveKernel, Design, Posterior, Predictor, spread_over
from taxavi.module.mnlvae._taxon_gp import LOG, PRESENCE, PROPORTION, ROOT, Centred

MESSAGE_SIZES = {
    "guess": 2,
    "population": 4,
    "taxon_gp": 14,
    "subject": 11,
    "history": 4,
    "persistence": 4,
    "blooms": 2,
    "community": 3,
    "latent": 1,
}
N_MESSAGES = sum(MESSAGE_SIZES.values())

N_COMMUNITY_TAXA = 100
N_COMMUNITY_AXES = 16
N_TIME_BINS = 96
BANDWIDTHS = (0.5, 0.1)  # in standard deviations of time
LAGS = (1, 4)


class ForecastMessages:
    """Prepares all that does not depend on the taxon. Calling it then gives the messages for any taxa.

    Parameters
    ----------
    kernel
        That of the per-taxon Gaussian processes.
    known, wanted
        The visits to forecast from, and those to forecast.
    community
        Proportions of the commonest taxa at the known visits, and which of them are known.

    Attributes
    ----------
    nearness
        From 0 to 1, how close the subject's last earlier and first later visits are, ``(2, wanted, 1)``.
    """

    def __init__(self, kernel: AdditiveKernel, known: Design, wanted: Design, community: tuple[Tensor, Tensor]) -> None:
        self.posterior = Posterior(kernel, known)
        self.predictor = Predictor(self.posterior, wanted)
        self._link_own_visits(known, wanted)
        self._bin_times(known, wanted)
        order = known.time.argsort(stable=True)
        order = order[known.subject[order].argsort(stable=True)]
        pairs = [torch.stack([order[:-lag], order[lag:]]) for lag in LAGS]
        self._pairs = [pair[:, known.subject[pair[0]] == known.subject[pair[1]]] for pair in pairs]
        values = Centred.of(self.posterior, *community).values
        self._find_axes(values)
        residuals = values - self.posterior.features @ self.posterior.weights(values)
        self._scatter = _log(self._recent_scatter(residuals[ROOT]).sum(1, keepdim=True), 1e-3)

    def __call__(self, shares: Tensor, known: Tensor, latent: Tensor) -> Tensor:
        """Return ``(wanted, taxa, messages)``; the first message is a guess of the log of the mean proportion.

        ``shares`` and ``known`` are ``(known visits, taxa)``. ``latent`` is the decoded forecast of the latent
        process, ``(wanted, taxa)``, or NaN where there is none.
        """
        values, mean = Centred.of(self.posterior, shares, known)
        forecast, population = (part + mean for part in self.predictor(values))
        trend = self.posterior.features @ self.posterior.weights(values)

        # A process on proportions goes below zero; the squared mean of the roots is a lower bound that does not.
        floor = 0.02 * population[PROPORTION].clamp(min=0) + 0.01 * mean[PROPORTION]
        guess = forecast[PROPORTION].maximum(forecast[ROOT].clamp(min=0).square()).maximum(floor) + 1e-6
        log_guess = guess.log()

        def against_guess(estimate: Tensor, scale: int = PROPORTION) -> Tensor:
            if scale in (LOG, PRESENCE):
                return estimate
            return _log(estimate.clamp(min=0).square() if scale == ROOT else estimate) - log_guess

        smoothed = self._smoothers[:, None] @ self._bin_sums(values[: ROOT + 1]) + mean[: ROOT + 1]
        by_community = self._axes_wanted @ (self._axes_known.T @ values[: LOG + 1]) + mean[: LOG + 1]
        own = self.predictor.combine(self._recent, torch.cat([values, trend[:1]])) + mean[[*range(len(mean)), 0]]
        own = torch.where(self._has_visits, own, torch.cat([forecast, population[:1]]))
        usual = _log(own[-1], 1e-4)
        beside = self.predictor.combine(self._beside, values[ROOT, None]) + mean[ROOT]
        scatter = self._recent_scatter(values[ROOT] - trend[ROOT])
        proportion, presence = values[[PROPORTION, PRESENCE]] + mean[[PROPORTION, PRESENCE]]
        history = torch.stack([proportion, presence, proportion.square()])
        usual_share, usual_presence, usual_square = self.predictor.combine(self._all, history)
        messages = [
            *(log_guess, guess.sqrt()),
            *(against_guess(part[scale], scale) for part in smoothed for scale in (PROPORTION, ROOT)),
            *(against_guess(part[scale], scale) for part in (forecast, population, mean) for scale in range(len(mean))),
            *(forecast[ROOT], self.predictor.variance[ROOT].log()[:, None]),
            *(own[PRESENCE], usual - _log(population[PROPORTION], 1e-4), _log(own[PROPORTION], 1e-4) - usual),
            *(against_guess(own[ROOT], ROOT), own[LOG] - forecast[LOG], *self.nearness),
            # The visits on either side, and how much the subject scatters, say little about a distant visit.
            *(against_guess(beside, ROOT) * self.nearness),
            *(spread * self.nearness.amax(0) for spread in (against_guess(scatter), self._scatter)),
            *((_log(usual_share) - log_guess) * self._has_visits, usual_presence),
            *(_log(usual_square.sqrt()) - _log(usual_share), (1 + self._n_visits).rsqrt()),
            *self._persistence(values[ROOT : LOG + 1] - trend[ROOT : LOG + 1]),
            # A taxon that blooms now and then has a mean far above its typical share.
            _log(mean[PROPORTION] / (mean[PRESENCE] + 0.5 / len(shares))) - log_guess,
            _log(history[-1].mean(0).sqrt()) - _log(mean[PROPORTION]),
            *(against_guess(by_community[scale], scale) for scale in (PROPORTION, ROOT)),
            by_community[LOG] - forecast[LOG],
            against_guess(latent).nan_to_num(),
        ]
        return torch.stack([message.expand_as(guess) for message in messages]).movedim(0, -1)

    def _link_own_visits(self, known: Design, wanted: Design) -> None:
        """Weight the subject's own visits alike and by how near they are, and note the nearest on either side."""
        memory = self.posterior.kernel.subject_memory[ROOT]
        self._all, self._recent, self._beside = [], [], []
        self.nearness, self._n_visits = memory.new_zeros(2, len(wanted), 1), memory.new_zeros(len(wanted), 1)
        for link in self.predictor.links:
            is_visit = (link.known >= 0)[:, None].expand(-1, link.wanted.shape[1], -1).float()
            self._all.append(link._replace(weights=(is_visit / is_visit.sum(-1, keepdim=True))[None]))
            self._n_visits[link.wanted[link.wanted >= 0], 0] = is_visit.sum(-1)[link.wanted >= 0]
            gap = (wanted.time[link.wanted][:, :, None] - known.time[link.known][:, None]) / memory
            closeness = (-gap.abs()).masked_fill((link.known < 0)[:, None], -torch.inf)
            weights = closeness.softmax(-1)
            self._recent.append(link._replace(weights=(weights * (weights > 1e-8))[None]))
            sides = torch.stack([closeness.where(side, -torch.inf) for side in (gap >= 0, gap < 0)])
            nearest = sides.amax(-1)
            is_nearest = (sides == nearest[..., None]).float()
            self._beside.append(link._replace(weights=is_nearest / is_nearest.sum(-1, keepdim=True)))
            self.nearness[:, link.wanted[link.wanted >= 0], 0] = nearest.exp()[:, link.wanted >= 0]
        self._has_visits = self._n_visits > 0

    def _bin_times(self, known: Design, wanted: Design) -> None:
        """Prepare kernel averages over time, which unlike a Gaussian process never go below zero."""
        centres = spread_over(known.time, N_TIME_BINS)
        self._bin = torch.bucketize(known.time.contiguous(), (centres[1:] + centres[:-1]) / 2)
        sizes, gap = self._bin.bincount(minlength=len(centres)).clamp(min=1), (wanted.time[:, None] - centres).abs()
        gap = gap - gap.amin(1, keepdim=True)
        weights = torch.stack([(-gap / bandwidth).clamp(min=-30).exp() for bandwidth in BANDWIDTHS])
        self._smoothers = weights / (weights * sizes).sum(-1, keepdim=True)

    def _bin_sums(self, values: Tensor) -> Tensor:
        sums = values.new_zeros(len(values), self._smoothers.shape[-1], values.shape[2])
        return sums.index_add_(1, self._bin, values)

    def _find_axes(self, community: Tensor) -> None:
        """Forecast the community's principal components, on which each taxon is then regressed."""
        logs = community[LOG]
        spread, axes = torch.linalg.eigh((logs.T @ logs).double())
        scaled = (axes / (spread.clamp(min=0) + 1e-4 * spread[-1] + 1e-12).sqrt())[:, -N_COMMUNITY_AXES:].float()
        scores = community @ scaled
        self._axes_known, self._axes_wanted = scores[LOG], self.predictor(scores)[0][LOG]

    def _recent_scatter(self, residuals: Tensor) -> Tensor:
        """Return half the squared step between the subject's successive visits, around each wanted visit."""
        first, second = self._pairs[0]
        steps = (residuals.index_select(0, second) - residuals.index_select(0, first)).square() / 4
        scatter = torch.zeros_like(residuals).index_add_(0, first, steps).index_add_(0, second, steps)
        return self.predictor.combine(self._recent, scatter[None])[0]

    def _persistence(self, residuals: Tensor) -> Tensor:
        """Return how long a subject keeps each taxon: the residuals' correlation some visits apart."""
        spread = residuals.square().mean(1) + 1e-9
        lagged = [
            (residuals.index_select(1, first) * residuals.index_select(1, second)).sum(1) / max(len(first), 1) / spread
            for first, second in self._pairs
        ]
        return torch.cat(lagged)


def _log(shares: Tensor, floor: float = 1e-5) -> Tensor:
    return (shares.clamp(min=0) + floor).log()
