"""What each sampler component adds: validation recall@20 of the embeddings, with one part changed.

The variants of the default keep the settings that its search chose. Those of `paper` keep the
preset's own.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from common import TRAIN_FILES, get_split_paths, parse_arguments, print_row
from validation import create_validator

import recns
from recns.config.presets import resolve_settings
from recns.evaluation.baselines import fit_popularity
from recns.nn.training.loop import Runtime
from recns.training.hyperparameter_search import HyperparameterSearch

DEFAULT_VARIANTS: dict[str, dict] = {
    "the default": {},
    "no region": {"sampler.shares.intermediate": 0},
    "no selection": {"sampler.assistance": 0},
    "no weak positives": {"sampler.weak_positives": 0},
    "none of the three": {"sampler": {"name": "uniform", "negatives": 32}},
    "impressions merged into the negatives": {
        "sampler.weak_positives": 0,
        "sampler.exposure": True,
    },
}
REGION_ALONE = {"exposure": False, "selection": "off"}
PAPER_VARIANTS: dict[str, dict] = {
    "recns": {},
    "its region alone": {"sampler": REGION_ALONE},
    "by popularity": {"sampler": {"name": "popularity", "power": 0.5}},
    "uniform": {"sampler": "uniform"},
}
RUNTIME = Runtime()


def benchmark_default(data_directory, name, seeds):
    events = recns.read(get_split_paths(data_directory, name)[0])
    scores: dict[str, list[float]] = {}
    for seed in range(seeds):
        settings = resolve_settings({"seed": seed, "second_stage": False, "search": ["l2"]})
        validator = create_validator(events, settings)
        best_settings = HyperparameterSearch(RUNTIME, validator, settings).run().get_best_settings()
        for label, overrides in DEFAULT_VARIANTS.items():
            if validator.feedback.impressions.nnz or "sampler.weak_positives" not in overrides:
                run = RUNTIME.train(
                    "", validator.feedback, best_settings.with_overrides(overrides), validator
                )
                scores.setdefault(label, []).append(run.score)
    for label, values in scores.items():
        print_row(name, label, f"{np.mean(values):.4f}")


def benchmark_below_popularity(data_directory):
    """How popular the negatives are, and the listed items, against the catalogue's mean."""
    validator = create_validator(
        recns.read(get_split_paths(data_directory, "kuairand")[0]), resolve_settings({})
    )
    interactions = validator.feedback
    relative_popularity = interactions.item_degrees / interactions.item_degrees.mean()
    print_row("most popular", f"{validator.score(fit_popularity(interactions)):.4f}")
    for encoder in ("ngcf", "pinsage"):
        for label, overrides in PAPER_VARIANTS.items():
            settings = resolve_settings(
                {"preset": "paper", "encoder": encoder, "patience": 0, **overrides}
            )
            run, trainer = (
                RUNTIME.train("", interactions, settings, validator),
                RUNTIME.create_trainer(interactions, settings),
            )
            negative_popularity = relative_popularity[
                trainer.sample_negatives(trainer.train_edges)[1].numpy()
            ].mean()
            recommended_popularity = relative_popularity[
                validator.create_recommender(*run.embeddings).recommend(
                    validator.held_out.users, 20
                )
            ].mean()
            print_row(
                encoder,
                label,
                f"{run.score:.4f}",
                f"{negative_popularity:.1f}",
                f"{recommended_popularity:.1f}",
            )


PARTS: dict[str, Callable] = {
    name: partial(benchmark_default, name=name, seeds=3 if name in ("kuairand", "zhihurec") else 1)
    for name in TRAIN_FILES
}
PARTS["below-popularity"] = benchmark_below_popularity

if __name__ == "__main__":
    data_directory, parts = parse_arguments(__doc__, PARTS)
    for part in parts:
        PARTS[part](data_directory)
