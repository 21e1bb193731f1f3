"""Samplers whose distribution does not depend on the model's scores."""

import numpy as np

from recns.config import samplers
from recns.data.interactions import InteractionMatrix
from recns.errors import RecnsError
from recns.kernels.random import generate_key
from recns.nn.batch import Batch, Negatives
from recns.nn.hardware.devices import RaggedTensor, to_device
from recns.nn.ops.sampling import sample_weighted
from recns.nn.samplers.base import BuiltinSampler, sample_from_pools


class Uniform(BuiltinSampler[samplers.Uniform]):
    """P(j) = 1 / (item count - positives of u), for each unclicked item (Rendle et al., 2009)."""

    def forward(self, batch: Batch) -> Negatives:
        return Negatives(batch.unclicked(self.settings.negatives))


class Popularity(BuiltinSampler[samplers.Popularity]):
    """P(j) ~ degree(j) ^ power, over the unclicked items (Mikolov et al., 2013)."""

    def prepare(self, feedback: InteractionMatrix) -> None:
        # Integer weights, so that no rounding error can select a positive.
        weights = feedback.item_degrees**self.settings.power
        weights = np.ceil(weights * (2**32 / weights.max())).astype(np.int64)
        positives = feedback.clicks.indices
        item_sums, positive_sums = np.r_[0, weights.cumsum()], np.r_[0, weights[positives].cumsum()]
        arrays = item_sums, positive_sums, item_sums[positives] - positive_sums[:-1]
        self.prefix_sums = tuple(to_device(array, self.runs_on) for array in arrays)

    def forward(self, batch: Batch) -> Negatives:
        key, count = generate_key(batch.rng), self.settings.negatives
        return Negatives(sample_weighted(batch.clicked, self.prefix_sums, batch.users, key, count))


class Exposure(BuiltinSampler[samplers.Exposure]):
    """Uniform over the user's impressions: the items that were shown and not clicked."""

    def prepare(self, feedback: InteractionMatrix) -> None:
        if not feedback.impressions.nnz:
            raise RecnsError(
                "The exposure sampler needs impressions (items shown and not clicked), and the "
                "log has none. Pass --shown or --clicked-col, or choose another sampler."
            )
        self.impressions = RaggedTensor.from_csr(feedback.impressions, self.runs_on)
        has_no_impressions = np.diff(feedback.impressions.indptr) == 0
        self.fallback_users = int((has_no_impressions & (feedback.user_degrees > 0)).sum())

    def forward(self, batch: Batch) -> Negatives:
        return Negatives(sample_from_pools(batch, self.impressions, self.settings.negatives))
