"""The validation split on which the benchmarks choose settings."""

from recns.config.settings import Settings
from recns.data.events import Events
from recns.training.validation import Validator


def create_validator(events: Events, settings: Settings) -> Validator:
    if (validator := Validator.from_events(events, 0.1, settings)) is None:
        raise SystemExit(f"{len(events):,} events are too few for a validation split.")
    return validator
