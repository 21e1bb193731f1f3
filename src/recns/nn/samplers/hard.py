"""Hard negative samplers, which select among uniform candidates by score."""

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from recns.config import samplers
from recns.data.interactions import InteractionMatrix
from recns.nn.batch import Batch, Negatives
from recns.nn.samplers.base import BuiltinSampler
from recns.nn.seeding import get_generator


class DNS(BuiltinSampler[samplers.DNS]):
    """The m highest-scoring of n candidates (Zhang et al., 2013; Shi et al., 2023)."""

    @torch.no_grad()
    def forward(self, batch: Batch) -> Negatives:
        candidates, count = batch.unclicked(self.settings.candidates), self.settings.negatives
        scores = batch.score(candidates)
        hardest = scores.max(dim=1, keepdim=True) if count == 1 else scores.topk(count, dim=1)
        return Negatives(candidates.gather(1, hardest.indices))


class AHNS(BuiltinSampler[samplers.AHNS]):
    """argmin over candidates of |s(u,j) - beta (s(u,v) + alpha)^(p + 1)| (Lai et al., 2024).

    s(u,v) + alpha is clamped above zero, where the target has a pole.
    """

    def forward(self, batch: Batch) -> Negatives:
        settings, positive = self.settings, batch.positive.detach()
        target = settings.beta * (positive + settings.alpha).clamp(min=1e-3) ** (settings.power + 1)
        candidates = batch.unclicked(settings.candidates)
        distances = (batch.score(candidates).detach() - target[:, None]).abs_()
        return Negatives(candidates.gather(1, distances.min(dim=1, keepdim=True).indices))


class MixGCF(BuiltinSampler[samplers.MixGCF]):
    """At each layer l, the hardest of the mixes a_l e_v^l + (1 - a_l) e_j^l (Huang et al., 2021).

    a_l is uniform on (0, 1) and shared by a row's candidates, so the hardest mix is that of the
    hardest candidate. Mixing is linear, so it is applied to the scores.
    """

    needs_layers = True

    def forward(self, batch: Batch) -> Negatives:
        candidates = batch.unclicked(self.settings.candidates)
        selected, scores = [], torch.zeros(len(batch), device=batch.device)
        for layer in batch.layers:
            with torch.no_grad():
                hardest = batch.dot(*layer, batch.users, candidates).max(dim=1, keepdim=True)
            selected.append(candidates.gather(1, hardest.indices))
            item_pairs = torch.cat([selected[-1], batch.items[:, None]], dim=1)
            pair_scores = batch.dot(*layer, batch.users, item_pairs)
            mix_weights = torch.rand_like(scores, generator=get_generator())
            scores = scores + torch.lerp(pair_scores[:, 0], pair_scores[:, 1], mix_weights)
        return Negatives(torch.cat(selected, dim=1), scores[:, None])


class MCNS(BuiltinSampler[samplers.MCNS]):
    """Metropolis-Hastings with target P(j) ~ w(j) = sigmoid(s(u,j)) ^ power (Yang et al., 2020).

    A move from x to y is accepted with probability min(1, w(y) / w(x)). Each user's chain resumes
    from its last state. Proposals are uniform over the unclicked items, so one call scores all
    steps. The paper also proposes nearby items, which changes the mixing time, not the target.
    """

    chains: Tensor

    def prepare(self, feedback: InteractionMatrix) -> None:
        self.register_buffer("chains", torch.full((feedback.n_users,), -1, dtype=torch.int32))

    @torch.no_grad()
    def forward(self, batch: Batch) -> Negatives:
        states, last_states = batch.unclicked(self.settings.steps + 1), self.chains[batch.users]
        states[:, 0] = torch.where(last_states < 0, states[:, 0], last_states)
        log_weights = (self.settings.power * logsigmoid(batch.score(states))).T.contiguous()
        thresholds = log_weights - torch.rand_like(log_weights, generator=get_generator()).log_()
        current, accepted_steps = log_weights[0], torch.zeros_like(last_states, dtype=torch.int64)
        for step in range(1, len(log_weights)):
            is_accepted = thresholds[step] >= current
            current = torch.where(is_accepted, log_weights[step], current)
            accepted_steps.masked_fill_(is_accepted, step)
        items = states.gather(1, accepted_steps[:, None])
        is_last_of_user = batch.users.diff(append=batch.users.new_full((1,), -1)) != 0
        self.chains[batch.users[is_last_of_user]] = items[is_last_of_user, 0]
        return Negatives(items)
