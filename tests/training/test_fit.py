import random
import tomllib
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import QUICK, command, communities, log_of, python

import recns
from recns import limits
from recns.data.histories import sort_by_user
from recns.data.ranker_splits import create_ranker_splits
from recns.data.timeline import Timeline
from recns.nn.training import loop
from recns.training.validation import Validator


def get_item_embeddings(model):
    return model.state.pipeline.embeddings.items


def count_positive_pairs(model):
    return model.state.histories.positives.recency_ranks.size


@pytest.mark.slow
def test_default_fit_beats_popularity_and_reports_reproducible_settings(shop):
    model = recns.fit(shop[0])
    validation = model.summary.validation
    assert (
        validation.score + validation.interval
        >= validation.vectors_score
        > 2 * validation.popularity_score
    )
    searched = {name for trial in validation.trials for name in trial.changes}
    assert searched == {"l2", "sampler.shares.catalogue", "sampler.weak_positives", "epochs"}
    assert set(model.summary.history[0].seconds) == {"sampling", "training", "evaluation"}

    refitted = recns.fit(shop[0], valid=None, **tomllib.loads(model.settings.to_toml()))
    assert refitted.recommend(model.user_ids).equals(model.recommend(model.user_ids))


def test_ranker_improves_both_recall_and_auc(timed_split, timed_model):
    ranked, vectors_only = (
        each.evaluate(timed_split[1], "auc,recall@20")
        for each in (timed_model, timed_model.vectors_only())
    )
    assert ranked["auc"] > vectors_only["auc"] + 0.02
    assert ranked["recall@20"] > vectors_only["recall@20"]


@pytest.mark.usefixtures("few_ranker_steps")
def test_final_fit_includes_held_out_events_and_excludes_a_validation_file(shop, model):
    assert count_positive_pairs(model) == recns.inspect(shop[0])["clicks"]
    assert count_positive_pairs(
        recns.fit(shop[0], valid=shop[1], search=[], epochs=2, steps=1)
    ) == count_positive_pairs(model)


@pytest.mark.usefixtures("few_ranker_steps")
def test_without_validation_it_trains_exactly_once(shop):
    model = recns.fit(shop[0], valid=None, epochs=5, steps=1)
    assert [epoch.epoch for epoch in model.summary.history] == [1, 2, 3, 4, 5]
    assert model.summary.validation is None


def test_early_stopping_keeps_the_best_epoch(shop, monkeypatch):
    scores = iter([0.1, 0.3, 0.2, 0.2, 0.2, 0.9])
    monkeypatch.setattr(Validator, "__call__", lambda *inputs: next(scores))
    model = recns.fit(shop[0], valid=shop[1], preset="lightgcn", epochs=20, patience=3)
    assert (model.settings.stop_at, len(model.summary.history)) == (4, 10)
    refitted = recns.fit(shop[0], valid=None, preset="lightgcn", epochs=20, stop_at=4)
    np.testing.assert_array_equal(get_item_embeddings(refitted), get_item_embeddings(model))


def test_validation_events_change_the_score_and_not_the_embeddings(shop):
    other_events = replace(shop[1], items=shop[1].items[::-1].copy())
    options = {"search": [], "epochs": 3, "steps": 2, "second_stage": False}
    first, second = (
        recns.fit(shop[0], valid=valid, **options) for valid in (shop[1], other_events)
    )
    assert first.summary.validation.score > second.summary.validation.score
    np.testing.assert_array_equal(get_item_embeddings(first), get_item_embeddings(second))


def test_search_receives_only_events_before_the_first_cutoff(timed_split, monkeypatch):
    search = Mock(side_effect=InterruptedError)
    monkeypatch.setattr("recns.training.fit.search_hyperparameters", search)
    with pytest.raises(InterruptedError):
        recns.fit(timed_split[0])
    events = sort_by_user(timed_split[0])
    splits = create_ranker_splits(events, Timeline.from_events(events), 0)
    is_labelled = np.any([split.train_mask | split.test_mask for split in splits], axis=0)
    assert search.call_args.args[0].timestamps.max() < events.timestamps[is_labelled].min()


def test_a_batch_larger_than_the_log_is_one_step():
    oversized = recns.fit(communities(), batch_size=10**12, **QUICK)
    single_step = recns.fit(communities(), **QUICK | {"steps": 1})
    np.testing.assert_array_equal(get_item_embeddings(oversized), get_item_embeddings(single_step))


def test_fit_uses_its_seed_and_preserves_global_state():
    def get_global_state():
        return (
            random.getstate(),
            np.random.get_state()[1].tolist(),
            torch.get_rng_state().tolist(),
            torch.get_num_threads(),
        )

    before = get_global_state()
    models = [
        recns.fit(communities(), encoder="ngcf", seed=seed, threads=1, **QUICK) for seed in (0, 1)
    ]
    assert get_global_state() == before
    assert not np.allclose(*(get_item_embeddings(model) for model in models))


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        ([("u", "a", 1)], {}, "nothing to learn"),
        ([("u", "a", 0), ("v", "b", 0)], {}, "no clicks"),
        ([("u", "a", 1), ("v", "b", 1)], {"metric": "auc"}, "auc needs impressions"),
        (
            [("u", "a", 1), ("v", "b", 1)],
            {"valid": log_of(("w", "a"))},
            "validation file has nothing",
        ),
        ([("u", "a", 1), ("v", "b", 1)], {"threads": 0}, "threads must be"),
    ],
)
def test_degenerate_logs_are_refused(rows, options, message):
    with pytest.raises(recns.RecnsError, match=message):
        recns.fit(log_of(*rows), **options)


@pytest.mark.parametrize("preset", ["default", "paper", "lightgcn"])
def test_the_smallest_disconnected_log_finishes(preset):
    model = recns.fit(log_of(("u", "a"), ("v", "b")), preset=preset, epochs=3)
    assert model.recommend(["u", "v"], k=50)["item_id"].tolist() == ["b", "a"]


def test_divergence_names_the_epoch_and_keeps_the_last_good_checkpoint(tmp_path, monkeypatch):
    run_epoch = loop.Trainer.run_epoch

    def run_diverging_epoch(trainer, epoch):
        trainer.table.data *= np.nan if epoch == 2 else 1
        return run_epoch(trainer, epoch)

    with monkeypatch.context() as patched:
        patched.setattr(loop.Trainer, "run_epoch", run_diverging_epoch)
        with pytest.raises(
            recns.RecnsError, match=r"diverged in epoch 3.* Lower the learning rate"
        ):
            recns.fit(communities(), checkpoints=tmp_path, **QUICK)
    resumed = recns.fit(communities(), checkpoints=tmp_path, resume=True, **QUICK)
    np.testing.assert_array_equal(
        get_item_embeddings(resumed),
        get_item_embeddings(recns.fit(communities(), **QUICK)),
    )


@pytest.mark.parametrize("sampler", ["recns", "dns", "mcns"])
def test_excessive_learning_rate_raises_a_divergence_error(sampler):
    with pytest.raises(recns.RecnsError, match="diverged in epoch 1"):
        recns.fit(communities(), preset="paper", sampler=sampler, learning_rate=1e30, **QUICK)


def test_insufficient_memory_is_reported_with_the_estimate(shop, monkeypatch):
    monkeypatch.setattr(limits.psutil, "virtual_memory", lambda: SimpleNamespace(available=1000))
    with pytest.raises(recns.RecnsError, match=r"Training needs about [\d.]+ GB"):
        recns.fit(shop[0])


@pytest.mark.slow
def test_a_large_sparse_log_with_a_hub_trains_in_under_2_gb(tmp_path):
    """Through the command, with a search and checkpoints, which each hold more tables."""
    rng, size = np.random.default_rng(0), 200_000
    users = np.r_[:size, : size // 2, rng.integers(size, size=size // 2)]
    items = np.r_[
        rng.permutation(size), np.zeros(size // 2, int), rng.integers(size, size=size // 2)
    ]
    pd.DataFrame({"user_id": users, "item_id": items}).to_csv(tmp_path / "log.csv", index=False)
    code = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
unit = 1 if sys.platform == "darwin" else 1024
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * unit)
"""
    flags = "--epochs", 2, "--set", "steps=2", "--set", "search=['regions']"
    train = command("train", "log.csv", "--out", "m", *flags)
    assert int(python(code, *train, cwd=tmp_path).split()[-1]) < 2e9
    assert len(recns.load(tmp_path / "m").recommend(range(10_000))) == 100_000
