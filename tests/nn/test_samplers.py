"""Each sampler's own formula. test_contract.py has what they all must do."""

import numpy as np
import pytest
import torch
from helpers import (
    assert_frequencies,
    create_batch,
    create_random_interactions,
    find_region_items,
    log_of_matrix,
)
from torch.testing import assert_close

from recns import RecnsError
from recns.config.presets import resolve_settings
from recns.config.settings import Settings
from recns.data.interactions import InteractionMatrix
from recns.nn.batch import Tables
from recns.nn.components import CustomComponents
from recns.nn.losses import compute_losses
from recns.nn.samplers import SAMPLERS
from recns.nn.training.trainer import Trainer

INTERACTIONS = create_random_interactions(
    5, users=30, items=40, density=0.04, impression_density=0.2
)
USER = int(INTERACTIONS.user_degrees.argmax())
CLICKED = INTERACTIONS.clicks.toarray()[USER]
ITEM = int(CLICKED.argmax())
SAMPLE_COUNT = 20_000


def create_sampler(name, interactions=INTERACTIONS, **settings):
    sampler = SAMPLERS[name](Settings(sampler={"name": name, **settings}).sampler)
    sampler.prepare(interactions)
    sampler.start_epoch(0, 0)
    return sampler


def create_repeated_batch(copies=SAMPLE_COUNT, **options):
    return create_batch(INTERACTIONS, [USER] * copies, [ITEM] * copies, **options)


def score_all_items(batch):
    return batch.tables.items @ batch.tables.users[USER]


def stub_candidates(batch, items):
    batch.unclicked = lambda count: torch.tensor([items] * len(batch), dtype=torch.int32)
    return batch


def test_uniform_frequencies():
    assert_frequencies(
        create_sampler("uniform", negatives=2)(create_repeated_batch()).items, ~CLICKED
    )


def test_popularity_frequencies():
    assert_frequencies(
        create_sampler("popularity")(create_repeated_batch()).items,
        ~CLICKED * INTERACTIONS.item_degrees**0.75,
    )


def test_exposure_frequencies():
    assert_frequencies(
        create_sampler("exposure")(create_repeated_batch()).items,
        INTERACTIONS.impressions.toarray()[USER],
    )


def test_exposure_sampler_requires_impressions():
    with pytest.raises(RecnsError, match="shown and not clicked"):
        create_sampler("exposure", create_random_interactions(0))


def test_dns_keeps_the_hardest():
    batch = stub_candidates(create_repeated_batch(1), [3, 9, 20, 31])
    order = [
        [3, 9, 20, 31][index]
        for index in score_all_items(batch)[[3, 9, 20, 31]].argsort(descending=True)
    ]
    for count in (1, 2):
        assert create_sampler("dns", negatives=count)(batch).items.tolist() == [order[:count]]


def create_tables(scores):
    """Tables in which every user gives item j the score scores[j]."""
    return Tables(torch.ones(30, 1), torch.tensor([*scores, *[0.0] * (40 - len(scores))])[:, None])


@pytest.mark.parametrize(("positive", "expected"), [(1.0, 2), (-0.8, 3), (-1.0, 4), (-7.0, 4)])
def test_ahns_selects_the_score_nearest_to_its_target(positive, expected):
    # The target 0.1 / (positive + 1) is 0.05, then 0.5, then past the pole.
    batch = create_batch(
        INTERACTIONS, [USER], [0], tables=create_tables([positive, -1, 0.06, 0.45, 3])
    )
    assert create_sampler("ahns")(stub_candidates(batch, [1, 2, 3, 4])).items.item() == expected


def test_mixgcf_equals_mixing_the_vectors():
    users, terms = torch.randn(30, 5), [torch.randn(40, 5) for _ in range(3)]
    batch = create_repeated_batch(
        1, tables=Tables(users, sum(terms)), layers=[Tables(users, term) for term in terms]
    )
    torch.manual_seed(1)
    actual = create_sampler("mixgcf")(stub_candidates(batch, [3, 9, 20, 31])).scores
    torch.manual_seed(1)
    negative = 0
    for term in terms:
        mix_weight = torch.rand(1)
        mixes = mix_weight * term[ITEM] + (1 - mix_weight) * term[[3, 9, 20, 31]]
        negative = negative + mixes[(mixes @ users[USER]).argmax()]
    assert_close(actual.squeeze(), negative @ users[USER])


def test_mcns_converges_to_its_target_distribution_and_keeps_its_chain():
    batch, sampler = create_repeated_batch(), create_sampler("mcns", steps=40, power=0.5)
    items = sampler(batch).items
    assert_frequencies(items, ~CLICKED * score_all_items(batch).sigmoid().numpy() ** 0.5)
    assert sampler.chains[USER] == items[-1]


@pytest.mark.parametrize("hops", [3, 5])
def test_recns_candidates_follow_the_shares(hops):
    shares = {"adjacent": 1, "intermediate": 5, "distant": 2, "catalogue": 2}
    weights = 2 * ~CLICKED / (~CLICKED).sum()
    for region in ("adjacent", "intermediate", "distant"):
        region_mask = np.isin(
            np.arange(40), list(find_region_items(INTERACTIONS, USER, region, hops))
        )
        region_mask = region_mask if region_mask.any() else ~CLICKED  # an empty region falls back
        weights += shares[region] * region_mask / region_mask.sum()
    assert_frequencies(
        create_sampler("recns", hops=hops, shares=shares).sample_candidates(
            create_repeated_batch(2000)
        ),
        weights,
    )


def test_recns_counts_the_users_who_fall_back():
    outcomes = np.array([[1, 0, 0], [1, 1, 0], [0, 0, 1], [0, 0, -1]])
    assert (
        create_sampler(
            "recns", InteractionMatrix.from_events(log_of_matrix(outcomes))
        ).fallback_users
        == 2
    )


@pytest.mark.parametrize("alpha", [0.0, 0.3, 1.0, "random"])
def test_positive_assisted_frequencies(alpha):
    batch = create_repeated_batch(4000)
    candidates = torch.tensor([[3, 9, 20, 31]] * 4000, dtype=torch.int32)
    columns = create_sampler("recns", alpha=alpha, negatives=1).select_assisted(
        batch, candidates, batch.score(candidates)
    )
    vectors = batch.tables.items[[3, 9, 20, 31]]
    alphas = torch.rand(200_000, 4) if alpha == "random" else torch.full((1, 4), alpha)
    weights = (
        alphas * (vectors @ batch.tables.users[USER])
        + (1 - alphas) * (vectors @ batch.tables.items[ITEM])
    ).sigmoid()
    assert_frequencies(columns, (weights / weights.sum(dim=1, keepdim=True)).mean(dim=0))


@pytest.mark.parametrize("beta", ["candidates", "all"])
def test_hardest_impression_matches_a_loop(beta):
    interactions = create_random_interactions(6, impression_density=0.1)
    users = np.sort(np.random.default_rng(0).integers(30, size=400))
    batch = create_batch(interactions, users, np.zeros(400))
    candidates = torch.randint(40, (400, 20), dtype=torch.int32)
    expected, unboosted = [], []
    for user, sampled in zip(users, candidates.tolist(), strict=True):
        impressions = np.flatnonzero(interactions.impressions.toarray()[user])
        count = len(impressions) if beta == "all" else len(set(impressions) & set(sampled))
        score = (batch.tables.items @ batch.tables.users[user]).tolist()
        boosted = {item: score[item] * (count if item in sampled else 1) for item in impressions}
        expected.append(max(impressions, key=boosted.get, default=-1))
        unboosted.append(max(impressions, key=score.__getitem__, default=-1))
    assert (
        create_sampler("recns", interactions, beta=beta)
        .select_impression(batch, candidates)
        .tolist()
        == expected
    )
    assert expected != unboosted


@pytest.mark.parametrize("merge", ["each", "mean"])
def test_merging_scores_equals_merging_vectors(merge):
    interactions = create_random_interactions(7, impression_density=0.04)
    tables = Tables(torch.randn(30, 5, requires_grad=True), torch.randn(40, 5, requires_grad=True))
    sampler, batch = (
        create_sampler("recns", interactions, negatives=4, merge=merge),
        create_batch(interactions, range(30), range(30), tables=tables),
    )
    impressions = torch.where(torch.arange(30) % 3 > 0, torch.arange(30), -1)
    sampler.select_impression = lambda batch, candidates: impressions
    negatives = sampler(batch)

    sampled = tables.items[negatives.items]
    merged = torch.where(
        impressions[:, None, None] >= 0,
        tables.items[impressions, None] / 4 + 0.75 * sampled,
        sampled,
    )
    merged = merged.mean(dim=1, keepdim=True) if merge == "mean" else merged
    expected = (merged * tables.users[:, None]).sum(dim=2)
    assert_close(negatives.scores, expected)
    assert_close(
        *(
            torch.autograd.grad(scores.square().sum(), tables)
            for scores in (negatives.scores, expected)
        ),
        atol=1e-4,
        rtol=1e-4,
    )


def test_selection_and_exposure_can_be_disabled():
    batch = create_repeated_batch(2000)
    negatives = create_sampler("recns", selection="off", exposure=False)(batch)
    assert_close(negatives.scores, score_all_items(batch)[negatives.items])
    assert_frequencies(
        negatives.items,
        np.isin(np.arange(40), list(find_region_items(INTERACTIONS, USER, "intermediate", 3))),
    )


def compute_trainer_losses(batch, **overrides):
    """A whole trainer's sampler and losses, so that nothing between them can drop a part."""
    trainer = Trainer(INTERACTIONS, resolve_settings(overrides), CustomComponents())
    trainer.start_epoch(0)
    sampled = []
    trainer.sampler.register_forward_hook(lambda module, inputs, output: sampled.append(output))
    return trainer._compute_losses(batch)[0], sampled[0]


def compute_assistance(batch):
    vectors = batch.tables.items
    return ((score_all_items(batch) + vectors @ vectors[ITEM]) / 2).sigmoid()


REGION = np.isin(np.arange(40), list(find_region_items(INTERACTIONS, USER, "intermediate", 3)))
IMPRESSIONS = INTERACTIONS.impressions.toarray()[USER]


def test_the_default_draws_half_from_the_region():
    _, negatives = compute_trainer_losses(create_repeated_batch(2000))
    assert_frequencies(negatives.items, REGION / REGION.sum() + ~CLICKED / (~CLICKED).sum())


@pytest.mark.parametrize("assistance", [0.3, 1])
def test_default_loss_matches_its_formula(assistance):
    batch = create_repeated_batch(3000)
    losses, negatives = compute_trainer_losses(batch, sampler={"assistance": assistance})
    scores, assistance_weights = score_all_items(batch), compute_assistance(batch)[negatives.items]
    weights = (
        1
        - assistance
        + assistance * assistance_weights / assistance_weights.mean(dim=1, keepdim=True)
    )
    exp_sums = (weights * (scores[negatives.items] + 2).exp()).sum(dim=1)
    impressions = (negatives.weak_positive[1][:, None] - 3 - scores).abs().argmin(dim=1)
    assert_frequencies(impressions, IMPRESSIONS)
    expected = sum(
        (exp_sums / score.exp()).log1p() for score in (scores[ITEM], scores[impressions] + 3)
    )
    assert_close(losses, expected)


def test_a_user_without_impressions_has_no_weak_positive():
    interactions = InteractionMatrix.from_events(log_of_matrix(np.array([[1, -1, 0], [0, 1, 1]])))
    sampler = create_sampler("recns", interactions, weak_positives=0.5)
    assert sampler(create_batch(interactions, [0, 1], [0, 1])).weak_positive[0].tolist() == [0.5, 0]


def test_with_every_strength_at_zero_the_default_is_uniform_sampling():
    zero = {"shares": {"intermediate": 0}, "assistance": 0, "weak_positives": 0}
    batch = create_repeated_batch(2000)
    losses, negatives = compute_trainer_losses(batch, sampler=zero)
    assert_frequencies(negatives.items, ~CLICKED)
    batch.unclicked = lambda count: negatives.items[:, :count]
    assert_close(losses, compute_trainer_losses(batch, sampler="uniform")[0])


def test_the_paper_selects_within_the_region_and_merges():
    batch = create_repeated_batch(2000)
    _, negatives = compute_trainer_losses(
        batch, preset="paper", sampler={"candidates": 1000, "negatives": 2}
    )
    assert_frequencies(negatives.items, REGION * compute_assistance(batch).numpy())
    _, negatives = compute_trainer_losses(batch, preset="paper", sampler={"candidates": 1})
    scores = score_all_items(batch)
    assert_close(
        negatives.scores, scores[IMPRESSIONS].max() / 15 + scores[negatives.items] * 14 / 15
    )


@pytest.mark.parametrize("loss", ["softmax", "hinge", "bpr"])
def test_a_weight_of_two_is_a_negative_drawn_twice(loss):
    settings, positive, scores = (
        Settings(loss={"name": loss}).loss,
        torch.zeros(5),
        torch.randn(5, 3),
    )
    weighted = compute_losses(settings, positive, scores, torch.tensor([[2.0, 1, 0]]))
    assert_close(weighted, compute_losses(settings, positive, scores[:, [0, 0, 1]]))


@pytest.mark.parametrize(
    "overrides",
    [
        {"sampler.candidates": 40},
        {"sampler.band": (0.2, 0.3)},
        {"sampler.beta": "all"},
        {"sampler.alpha": 0.3, "sampler.selection": "off"},
        {"sampler.alpha": 0.3, "sampler.assistance": 0},
        {"sampler.hops": 5, "sampler.shares.intermediate": 0},
        {"preset": "paper", "sampler.assistance": 0.5},
        {"preset": "paper", "sampler.weak_margin": 1},
        {"sampler": "uniform", "search": ["regions"]},
    ],
    ids=str,
)
def test_a_setting_without_effect_is_refused(overrides):
    with pytest.raises(RecnsError, match=r"has no effect|Only the recns sampler"):
        resolve_settings(overrides)


def test_rank_band_and_pseudo_positives():
    sampler = create_sampler("recns", selection="band", pseudo_positives=0.5, exposure=False)
    sampler.sample_candidates = lambda batch: torch.arange(20, dtype=torch.int32).expand(
        len(batch), 20
    )
    negatives = sampler(
        create_repeated_batch(200, tables=create_tables([float(item) for item in range(20)]))
    )
    assert set(negatives.items.ravel().tolist()) == {16, 17}
    assert negatives.pseudo_positive[0] == 0.5
    assert set(negatives.pseudo_positive[1].tolist()) == {18, 19}
