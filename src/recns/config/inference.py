"""Defaults of a recommendation request, shared by Python, the command line and the server."""

from typing import Literal

Exclude = Literal["auto", "clicked", "shown", "nothing"]
"""The items to exclude: the user's positives, positives and impressions, or none.

"auto" is "nothing" if users repeat items, and otherwise "clicked". Dislikes are always excluded.
"""
DEFAULT_EXCLUDE: Exclude = "auto"
DEFAULT_DIVERSITY = 0.03
"""Applies to a model with a ranker. The default of an embedding-only model is 0."""

DEFAULT_K = 10
DEFAULT_EXPLANATION_COUNT = 5

RequestType = Literal["next visit", "next click", "basket"]
NEXT_VISIT: RequestType = "next visit"
NEXT_CLICK: RequestType = "next click"
BASKET: RequestType = "basket"
