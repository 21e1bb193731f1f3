"""The report that a command prints about the model that it trained or updated."""

from typing import TYPE_CHECKING

from recns.cli.output import print_json, print_line, print_table

if TYPE_CHECKING:
    from recns.config.summary import Validation
    from recns.model.state import ModelState

VERDICTS = {
    "better": "The model beats the best baseline, {}.",
    "level": "The model shows no clear gain over the best baseline, {}.",
    "worse": "The baseline {!r} is clearly better than the model.",
}


def report_training(
    state: "ModelState", path: object, as_json: bool, previous: "ModelState | None" = None
) -> None:
    """Print the chosen settings and the validation scores, or the growth since `previous`."""
    settings, summary, counts = state.settings, state.summary, _get_counts(state)
    if as_json:
        document = {"model": str(path), **counts, "settings": settings.model_dump(mode="json")}
        history = [dict(epoch) for epoch in summary.history]
        print_json(document | summary.model_dump(mode="json") | {"history": history})
        return
    if previous is not None:
        old = _get_counts(previous)
        sizes = (f"{count:,} {name} ({count - old[name]:+,})" for name, count in counts.items())
        print_line(f"The model has {', '.join(sizes)}.")
    else:
        sizes = (f"{count:,} {name}" for name, count in counts.items())
        method = f"{settings.encoder.name} with {settings.sampler.name} sampling"
        print_line(f"Trained {method} on {', '.join(sizes)}.")
        print_line(
            f"Settings: preset {settings.preset}, {len(summary.history)} epochs, l2 {settings.l2:g}"
            f", learning rate {settings.learning_rate:g}, {_describe_pipeline(state)}."
        )
        if summary.validation is not None:
            _print_validation(summary.validation, settings.metric, settings.rule)
        for name, validation in summary.requests.items():
            print()
            print_line(f"{name.capitalize()} requests, {validation.users:,} of them:")
            _print_scores(
                validation,
                "ndcg@10",
                validation.verdict[1] if validation.verdict[0] == "worse" else None,
            )
    if path is not None:
        print_line(f"Saved {path}.")


def _get_counts(state: "ModelState") -> dict[str, int]:
    user_count, item_count = len(state.events.user_ids), int(state.catalogue.sum())
    positive_count = len(state.histories.positives.recency_ranks)
    return {"users": user_count, "items": item_count, "clicks": positive_count}


def _describe_pipeline(state: "ModelState") -> str:
    if not state.settings.second_stage:
        return "embeddings only"
    timeline, repeats = state.timeline, f"repeats {'' if state.allows_repeats else 'not '}offered"
    if timeline.kind != "clock":
        return repeats
    return f"horizon {timeline.format_duration(timeline.horizon)}, {repeats}"


def _print_validation(validation: "Validation", metric: str, served_baseline: str | None) -> None:
    split, score = f"{validation.split}, {validation.users:,} users", validation.score
    if not validation.rules:
        print_line(
            f"Validation on {split}: {metric} {score:.4f}, against "
            f"{validation.popularity_score:.4f} for popularity. "
            "Settings were chosen on these events, so the score is optimistic."
        )
        return
    print_line(f"Scored on {split}. These events decide only whether a baseline is served.")
    _print_scores(validation, metric, served_baseline)


def _print_scores(validation: "Validation", metric: str, served_baseline: str | None) -> None:
    score = validation.score
    rows = [("", metric, "the model's lead"), ("model", score, "")]
    for name, result in sorted(validation.rules.items(), key=lambda pair: -pair[1].score):
        rows.append((name, result.score, f"{score - result.score:+.4f} ± {result.interval:.4f}"))
    print_table(rows)
    outcome, best_baseline = validation.verdict
    suffix = f" The lists of {served_baseline!r} are served." if served_baseline else ""
    print_line(VERDICTS[outcome].format(best_baseline) + suffix)
