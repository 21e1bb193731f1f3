"""Resolves each event's outcome, event type and rating from the columns that affect them."""

import re
from typing import Any

import numpy as np

from recns.config.reading import ReadOptions
from recns.data.column_names import NO, YES
from recns.data.events import DISLIKE, IMPRESSION_ONLY, POSITIVE, RETURN
from recns.data.ids import UNKNOWN, Vocabulary
from recns.data.item_parsing import MISSING_CELLS
from recns.errors import RecnsError
from recns.io import label_mapping as labels
from recns.io.column_builders import CategoryBuilder, NumberBuilder
from recns.io.label_mapping import matches_keywords
from recns.io.schema import Schema
from recns.kernels import Floats, Ints

NUMBER = re.compile(r"-?\d+(\.\d+)?")
REMEDY = "Map it with --click-values, --shown-values, --dislike-values or --return-values."


class OutcomeResolver:
    """The click column decides, or else the event column. Dislikes and returns override that."""

    def __init__(self, schema: Schema, options: ReadOptions, source: str) -> None:
        self.schema, self.options, self.source = schema, options, source
        self.explicit = labels.get_explicit_outcomes(options)
        self.notes: list[str] = []

    def resolve(
        self,
        outcomes: Ints,
        categories: dict[str, CategoryBuilder],
        numbers: dict[str, NumberBuilder],
        orders: Ints | None,
    ) -> dict[str, Any]:
        """Return fields of `Events`, and fill `options` with the inferred values."""
        clicked, event = categories.get("clicked"), categories.get("event")
        label = None if self.schema.has_fixed_outcomes else clicked or event
        is_final = bool(clicked and "disliked" in categories)  # as `Events.to_frame` writes it
        values = {role: np.concatenate(numbers[role].chunks) for role in numbers}
        for role in numbers.keys() - {"rating"}:
            invalid = [
                text for text in numbers[role].non_numbers.codes if text not in MISSING_CELLS
            ]
            numbers[role].non_numbers.reject(invalid, f"is not a number. Pass --{role}-col none.")
        if label:
            outcomes = self._map_labels(label, "event" if label is event else "clicked")
        elif "quantity" in values and not self.schema.has_fixed_outcomes:
            outcomes[values["quantity"] == 0] = IMPRESSION_ONLY
        if event and label is not event and not is_final:
            overriding = (IMPRESSION_ONLY, DISLIKE, RETURN) if label else (RETURN,)
            for value, code in event.codes.items():
                outcome: Any = self._map_value(value)
                if outcome in overriding and (outcome != IMPRESSION_ONLY or value in self.explicit):
                    outcomes[np.concatenate(event.chunks) == code] = outcome
        if "rating" in values and not self.schema.has_fixed_outcomes:
            texts, ratings = numbers["rating"].non_numbers, values["rating"]
            values["rating"] = self._apply_ratings(outcomes, ratings, texts, bool(label), is_final)
        for role, outcome in (("disliked", DISLIKE), ("returned", RETURN)):
            if flags := categories.get(role):
                invalid = sorted(flags.codes.keys() - YES - NO - MISSING_CELLS)
                flags.reject(invalid, f"is neither yes nor no. Pass --{role}-col none.")
                outcomes[flags.broadcast([value in YES for value in flags.codes], bool)] = outcome
        if status := categories.get("status"):
            is_return = status.broadcast([self._map_value(v) == RETURN for v in status.codes], bool)
            if orders is not None:  # Shopify writes the status on an order's first line only
                is_empty = status.broadcast([not value for value in status.codes], bool)
                is_return |= is_empty & np.isin(orders, orders[is_return & (orders != UNKNOWN)])
            outcomes[is_return] = RETURN
        if (quantities := values.get("quantity")) is not None:
            is_return = quantities < 0
            if event:
                is_open = [self.explicit.get(v, POSITIVE) == POSITIVE for v in event.codes]
                is_return &= event.broadcast(is_open, bool)
            outcomes[is_return], values["quantity"] = RETURN, np.abs(quantities)
        fields = {"ratings": "rating", "quantities": "quantity", "prices": "price"}
        columns = {field: values.get(role) for field, role in fields.items()}
        return columns | {"outcomes": outcomes} | self._build_event_types(clicked, event)

    def _map_value(self, value: str) -> int | None:
        return self.explicit.get(value, labels.infer_outcome(value))

    def _map_labels(self, column: CategoryBuilder, role: str) -> Ints:
        outcomes = {value: self._map_value(value) for value in column.codes}
        for value, outcome in outcomes.items():
            if outcome is None and self.schema.is_count and NUMBER.fullmatch(value):
                outcomes[value] = POSITIVE if float(value) > 0 else IMPRESSION_ONLY
        alternative = "--event-col none" if role == "event" else "--clicked-type count"
        unknown = [value for value, outcome in outcomes.items() if outcome is None]
        column.reject(unknown, f"has no known outcome. {REMEDY} Or pass {alternative}.")

        inferred = [value for value in outcomes if value not in self.explicit]
        views = [value for value in inferred if matches_keywords(value, labels.VIEWS)]
        views = [value for value in views if outcomes[value] == POSITIVE]
        positives = [*inferred, *(self.options.click_values or ())]
        clicks = [
            v for v in positives if matches_keywords(labels.normalize_value(v), labels.CLICKS)
        ]
        if clicks:
            column.reject(views, f"beside clicks could be a positive or an impression. {REMEDY}")
        if views or clicks:
            click_values = tuple(sorted({*(self.options.click_values or ()), *views, *clicks}))
            self.options = self.options.model_copy(update={"click_values": click_values})
        return column.broadcast(list(outcomes.values()))

    def _apply_ratings(
        self, outcomes: Ints, raw: Floats, texts: CategoryBuilder, has_label: bool, is_final: bool
    ) -> Floats:
        """Update `outcomes` in place, and return the ratings with NaN where unrated."""
        allowed = self.explicit.keys() | (MISSING_CELLS if has_label else set())
        cause = f"is not a rating, so the outcome is unknown. {REMEDY} Or pass --rating-col none."
        texts.reject([text for text in texts.codes if text not in allowed], cause)
        if texts.codes and not has_label:
            outcomes[np.isnan(raw)] = texts.broadcast([self.explicit[t] for t in texts.codes])
        ratings = labels.mask_unrated(raw, self.options)
        values, counts = np.unique(ratings[~np.isnan(ratings)], return_counts=True)
        if len(values):
            self._infer_scale(values.tolist(), counts.tolist(), has_label, is_final)
            ratings = labels.mask_unrated(ratings, self.options)
        if not is_final:
            is_low = labels.find_low_ratings(ratings, self.options)
            outcomes[is_low & (outcomes == POSITIVE)] = DISLIKE
            self._describe_scale(ratings, raw)
        for value in () if has_label else filter(NUMBER.fullmatch, self.explicit):
            outcomes[raw == np.float32(value)] = self.explicit[value]
        return ratings

    def _infer_scale(
        self, values: list[float], counts: list[int], has_label: bool, is_final: bool
    ) -> None:
        """Separate the sorted distinct `values` into a scale and sentinels for unrated."""
        options, unrated = self.options, list(self.options.unrated_values or ())
        bottom, top = options.rating_bottom, options.rating_top or values[-1]
        for n in () if options.rating_top or is_final else range(3, len(values)):
            is_rare = 10 * sum(counts[n:]) < sum(counts) or values[n] in (99, 255, 999, 9999)
            if values[n] >= 2 * values[n - 1] >= 10 and is_rare:
                raise RecnsError(
                    f"{self.source}: the rating {values[n]:g} is far above the next lower one, "
                    f"{values[n - 1]:g}. Pass --unrated-values {values[n]:g}, or --rating-top."
                )
        if bottom is None and not is_final:
            is_only_negative = values[0] < 0 <= min(values[1:], default=-1)
            if is_only_negative and ((values[0] == -1 and top > 2) or values[0] < -2 * top < 0):
                unrated, values, counts = [*unrated, f"{values[0]:g}"], values[1:], counts[1:]
            if values[0] < 0:
                bottom, top = values[0], top if top > 0 else -values[0]
            elif values[0] == 0:
                is_dominant = counts[0] > 2 * max(counts[1:], default=0)
                if top == 0 or (top > 1 and (has_label or is_dominant)):
                    unrated.append("0")
                elif (
                    top <= 1
                    or counts[0] <= 1.5 * counts[1]
                    or options.min_rating
                    or "0" in self.explicit
                ):
                    bottom = 0
                else:
                    raise RecnsError(
                        f"{self.source}: the rating 0, in {counts[0]:,} rows, could be the lowest "
                        "rating or mean unrated. Pass --rating-bottom 0, or --unrated-values 0."
                    )
        scale = {"rating_bottom": bottom, "rating_top": top if top > 0 else None}
        self.options = options.model_copy(update=scale | {"unrated_values": tuple(unrated) or None})

    def _describe_scale(self, ratings: Floats, raw: Floats) -> None:
        bottom, top = min(self.options.rating_bottom or 0, 0), self.options.rating_top
        if top is not None:
            limit = self.options.min_rating
            rule = (
                f"up to {bottom + (top - bottom) / 3:.3g}" if limit is None else f"below {limit:g}"
            )
            self.notes.append(f"Ratings {rule} are dislikes, on a scale of {bottom:g} to {top:g}.")
            if above_count := np.count_nonzero(ratings > np.float32(top)):
                self.notes.append(f"Ratings above --rating-top: {above_count:,}.")
        if len(unrated := raw[np.isnan(ratings) & ~np.isnan(raw)]):
            found = ", ".join(f"{value:g}" for value in np.unique(unrated)[:8])
            self.notes.append(f"Rows read as unrated ({found}; --rating-bottom): {len(unrated):,}.")

    def _build_event_types(
        self, clicked: CategoryBuilder | None, event: CategoryBuilder | None
    ) -> dict[str, Any]:
        """A click column supplies event types too, if it says more than clicked or not."""
        column = event or (None if self.schema.is_count else clicked)
        flags = YES | NO | {""} | (set() if event else labels.CLICKS | labels.IMPRESSIONS | {"-1"})
        if column is None or column.codes.keys() <= flags:
            return {}
        indices = {name: index for index, name in enumerate(sorted(column.codes.keys() - {""}))}
        types = column.broadcast([indices.get(value, UNKNOWN) for value in column.codes], np.int32)
        return {"event_types": types, "event_type_names": Vocabulary.from_strings(indices)}
