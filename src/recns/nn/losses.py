"""Pairwise losses: from the scores of B positives and their B x k negatives to B loss values.

w_j is the sampler's weight of negative j, 1 by default. `positives` may have leading dimensions,
which share the same negatives.
"""

from torch import Tensor
from torch.nn.functional import softplus

from recns.config import losses


def compute_losses(
    settings: losses.AnyLoss, positives: Tensor, negatives: Tensor, weights: Tensor | None = None
) -> Tensor:
    """Return the loss of each positive (u, v).

    hinge     mean over j of w_j max(0, s(u,j) - s(u,v) + margin)
    bpr       mean over j of w_j ln(1 + exp(s(u,j) - s(u,v)))
    softmax   ln(1 + sum over j of w_j exp(s(u,j) - s(u,v) + margin))
    """

    def apply_weights(terms: Tensor) -> Tensor:
        return terms if weights is None else terms * weights

    match settings:
        case losses.Hinge(margin=margin):
            return apply_weights((negatives - (positives - margin)[..., None]).relu()).mean(dim=-1)
        case losses.BPR():
            return apply_weights(softplus(negatives - positives[..., None])).mean(dim=-1)
        case losses.Softmax(margin=margin):
            max_scores = negatives.detach().amax(dim=1)  # subtracted so that exp cannot overflow
            exp_sums = apply_weights((negatives - max_scores[:, None]).exp_()).sum(dim=1)
            return softplus(exp_sums.log() + max_scores - positives + margin)
