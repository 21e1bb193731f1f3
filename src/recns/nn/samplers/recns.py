"""RecNS (Yang et al., TKDE 2022). The step numbers are those of docs/samplers.md."""

import numpy as np
import torch
from torch import Tensor

from recns.config import samplers
from recns.data.interactions import InteractionMatrix
from recns.kernels.ragged import build_bipartite_lists
from recns.kernels.random import generate_key
from recns.nn.batch import Batch, Negatives
from recns.nn.graph.regions import REGIONS, NegativePools, bound_pools, fill_pools, get_hop_range
from recns.nn.hardware.devices import RaggedTensor, to_device
from recns.nn.ops.sampling import sample_columns, sample_from_rows, select_impressions
from recns.nn.samplers.base import BuiltinSampler, sample_from_pools
from recns.nn.seeding import get_generator

MAX_POOL_SIZE, MIN_POOL_SIZE = 512, 128
MAX_TOTAL_POOL_SIZE = 40_000_000
"""The total capacity of a region's pools, above which they shrink towards the minimum size."""


def get_max_pool_size(user_count: int) -> int:
    return min(max(MAX_TOTAL_POOL_SIZE // user_count, MIN_POOL_SIZE), MAX_POOL_SIZE)


class RecNS(BuiltinSampler[samplers.RecNS]):
    def prepare(self, feedback: InteractionMatrix) -> None:
        settings = self.settings
        self.has_selection = settings.selection in ("assisted", "band")
        self.candidate_count = settings.candidates if self.has_selection else settings.negatives
        self.shares = {region: share for region, share in settings.shares if share}
        self.feedback, self.graph = feedback, build_bipartite_lists(feedback.clicks)
        # A pool holds at most one epoch's samples, so that memory is linear in the positives.
        capacities = feedback.user_degrees.astype(np.int64) * self.candidate_count
        capacities = capacities.clip(max=min(get_max_pool_size(feedback.n_users), feedback.n_items))
        regions = [region for region in self.shares if region in REGIONS]
        self.pools = {region: NegativePools.allocate(capacities) for region in regions}
        self.pool_seed: tuple[int, int] | None = None
        self.impressions = RaggedTensor.from_csr(feedback.impressions, self.runs_on)
        fixed_betas = np.diff(feedback.exposures.indptr) * (settings.beta == "all")
        self.fixed_betas = to_device(fixed_betas, self.runs_on)

    def start_epoch(self, seed: int, epoch: int) -> None:
        self.look_ahead(seed, epoch)
        self.device_pools = {
            region: RaggedTensor.from_arrays(*pools, self.runs_on)
            for region, pools in self.pools.items()
        }

    def look_ahead(self, seed: int, epoch: int) -> None:
        """Refill the pools on the host. A GPU keeps sampling from its copy of the old ones."""
        pool_seed = seed, epoch // self.settings.refill_every
        if pool_seed == self.pool_seed:
            return
        self.pool_seed, rng = pool_seed, np.random.default_rng(pool_seed)
        has_empty_pool = np.zeros(self.feedback.n_users, dtype=bool)
        for region, pools in self.pools.items():
            fill_pools(pools, self.graph, get_hop_range(region, self.settings.hops), rng)
            if region == "intermediate" and self.settings.bound < 1:
                bound_pools(pools, self.feedback.clicks, self.settings.bound, rng)
            has_empty_pool |= pools.lengths == 0
        self.fallback_users = int((has_empty_pool & (self.feedback.user_degrees > 0)).sum())

    def forward(self, batch: Batch) -> Negatives:
        settings = self.settings
        items = candidates = self.sample_candidates(batch)
        scores, pseudo_positive, weights = batch.score(candidates), None, None
        if settings.selection == "weighted" and settings.assistance:
            # Replaces step 2: w_j = 1 - assistance + assistance c_j / mean(c).
            weights = self.compute_assistance(batch, candidates, scores.detach())
            weights.mul_(settings.assistance / weights.mean(dim=1, keepdim=True))
            weights.add_(1 - settings.assistance)
        if self.has_selection:
            if settings.selection == "assisted":
                columns = self.select_assisted(batch, candidates, scores.detach())
            else:
                columns, top_column = self.select_from_band(scores.detach())
                if settings.pseudo_positives:
                    pseudo_positive = settings.pseudo_positives, scores.gather(1, top_column)[:, 0]
            items, scores = candidates.gather(1, columns), scores.gather(1, columns)
        if settings.exposure and self.feedback.impressions.nnz:
            scores = self.merge_scores(batch, scores, self.select_impression(batch, candidates))
        if settings.merge == "mean":
            scores = scores if weights is None else scores * weights
            scores, weights = scores.mean(dim=1, keepdim=True), None
        return Negatives(items, scores, pseudo_positive, self.sample_weak_positive(batch), weights)

    def sample_candidates(self, batch: Batch) -> Tensor:
        """Step 1: uniform samples from the regions, each of which fills its share of the columns.

        Column counts are rounded stochastically, so that every share is met in expectation.
        """
        cumulative = np.cumsum(list(self.shares.values()))
        ends = np.floor(cumulative / cumulative[-1] * self.candidate_count + batch.rng.random())
        counts = np.diff(ends, prepend=0).astype(int).tolist()
        samples = [
            batch.unclicked(count)
            if region == "catalogue"
            else sample_from_pools(batch, self.device_pools[region], count)
            for region, count in zip(self.shares, counts, strict=True)
        ]
        return torch.cat(samples, dim=1) if len(samples) > 1 else samples[0]

    @torch.no_grad()
    def compute_assistance(self, batch: Batch, candidates: Tensor, scores: Tensor) -> Tensor:
        """c_j = sigmoid(alpha s(u,j) + (1 - alpha) s(v,j))."""
        alpha = self.settings.alpha
        similarities = batch.dot(batch.tables.items, batch.tables.items, batch.items, candidates)
        alphas = torch.rand_like(scores, generator=get_generator()) if alpha == "random" else alpha
        # Below -80 the sigmoid underflows, and a row of zeros is not a distribution.
        return similarities.lerp_(scores, alphas).clamp_(min=-80).sigmoid_()

    def select_assisted(self, batch: Batch, candidates: Tensor, scores: Tensor) -> Tensor:
        """Step 2: k columns, each with P(j) ~ c_j."""
        prefix_sums = self.compute_assistance(batch, candidates, scores).cumsum_(dim=1)
        return sample_columns(prefix_sums, generate_key(batch.rng), self.settings.negatives)

    def select_from_band(self, scores: Tensor) -> tuple[Tensor, Tensor]:
        """Replaces step 2: k columns from the band of ranks, and one that ranks above it."""
        start, end = (round(fraction * self.candidate_count) for fraction in self.settings.band)
        start = min(max(start, self.settings.band[0] > 0), self.candidate_count - 1)
        end, generator = max(end, start + 1), get_generator()
        ranking = scores.topk(end, dim=1).indices
        band_ranks = ranking.new_empty(len(scores), self.settings.negatives)
        band_ranks.random_(start, end, generator=generator)
        top_ranks = ranking.new_empty(len(scores), 1).random_(max(start, 1), generator=generator)
        return ranking.gather(1, band_ranks), ranking.gather(1, top_ranks)

    @torch.no_grad()
    def select_impression(self, batch: Batch, candidates: Tensor) -> Tensor:
        """Step 3: x = argmax over the user's impressions of beta_j s(u,j), or -1 without any."""
        users, inverse = batch.users.unique_consecutive(return_inverse=True)
        impressions, rows = self.impressions.take(users)
        if not len(rows):
            return torch.full_like(batch.users, -1)
        scores = batch.dot(*batch.tables, users.index_select(0, rows), impressions.values[:, None])
        fixed_betas = self.fixed_betas[users]
        return select_impressions(impressions, scores[:, 0], inverse, candidates, fixed_betas)

    def merge_scores(self, batch: Batch, scores: Tensor, impressions: Tensor) -> Tensor:
        """Step 4: n = e_x / k + (1 - 1/k) e_p, so e_u . n = s(u,x) / k + (1 - 1/k) s(u,p)."""
        weights = (impressions >= 0)[:, None] / self.settings.negatives
        impression_scores = batch.score(impressions.clamp(min=0)[:, None])
        return torch.addcmul(weights * impression_scores, 1 - weights, scores)

    def sample_weak_positive(self, batch: Batch) -> tuple[Tensor, Tensor] | None:
        """Return loss weights, and s(u,x) + weak_margin for a uniformly sampled impression x."""
        weight = self.settings.weak_positives
        if not (weight and self.feedback.impressions.nnz):
            return None
        impressions = sample_from_rows(self.impressions, batch.users, generate_key(batch.rng), 1)
        scores = batch.score(impressions.clamp(min=0))[:, 0]
        return weight * (impressions[:, 0] >= 0), scores + self.settings.weak_margin
