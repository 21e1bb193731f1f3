"""Maps the values of click, event and rating columns to outcomes."""

import re
import unicodedata
from functools import lru_cache

import numpy as np

from recns.config.reading import VALUE_FIELDS, ReadOptions
from recns.data.column_names import NO, YES, normalize_name, split_words
from recns.data.events import DISLIKE, IMPRESSION_ONLY, POSITIVE, RETURN
from recns.data.ids import format_id
from recns.kernels import Floats, Mask

CLICKS = split_words("click clicks clicked clk")
VIEWS = split_words("view views viewed pageview pv seen")
"""Positive, unless the log has clicks too: then a view may be an impression."""
IMPRESSIONS = split_words(
    "impression impressions impressed shown exposure exposed skip skipped notclicked noclick "
    "viewitemlist viewpromotion"
)
DISLIKES = split_words(
    "dislike dislikes disliked hate hated thumbsdown thumbdown downvote downvoted notinterested "
    "hide hidden 👎"
)
RETURNS = split_words(
    "return returns returned refund refunds refunded cancel canceled cancelled cancellation void "
    "voided chargeback",
    ("", "order", "purchase"),
) | {prefix + word for prefix in ("order", "wc") for word in ("refunded", "cancelled", "canceled")}
REVERSALS = split_words("removefromcart removecart unlike unfollow")
"""These have no default outcome."""
POSITIVES = (CLICKS | VIEWS) | split_words(
    "buy bought purchase purchased order ordered transaction checkout conversion cart basket sale "
    "addtocart addtobasket addcart add added wishlist addtowishlist like liked love loved "
    "thumbsup thumbup upvote upvoted fav favorite favorited favourite favourited bookmark "
    "bookmarked save saved collect star starred pin pinned follow followed subscribe subscribed "
    "share shared forward retweet repost comment commented reply review reviewed rate rated rating "
    "play played listen listened watch watched stream streamed read open opened visit visited "
    "download downloaded install installed select selected tap apply applied enroll enrolled "
    "booking booked rent rented checkin complete completed finish finished detail details 👍 "
    "addpaymentinfo addshippinginfo selectpromotion"
)
STOP_WORDS = split_words(
    "to on item product page video article content song track post begin start started created"
)
"""They do not change the outcome, as in `view_item` and `Product Added`."""
STOP_WORD_AFFIX = re.compile("^({0})|({0})$".format("|".join(sorted(STOP_WORDS - {"to", "on"}))))
KEYWORDS = {IMPRESSION_ONLY: IMPRESSIONS, DISLIKE: DISLIKES, RETURN: RETURNS, POSITIVE: POSITIVES}


def normalize_value(value: str) -> str:
    """`1.0`, `1,0` and `1E+00` become `1`, and `Click` becomes `click`."""
    try:
        return format_id(float(value.replace(",", ".")))
    except ValueError:
        return unicodedata.normalize("NFKC", value).strip().lower().removesuffix(".")


def get_explicit_outcomes(options: ReadOptions) -> dict[str, int]:
    outcomes = zip(VALUE_FIELDS, (POSITIVE, IMPRESSION_ONLY, DISLIKE, RETURN), strict=True)
    return {
        normalize_value(value): outcome
        for name, outcome in reversed(list(outcomes))
        for value in getattr(options, name) or ()
    }


def infer_outcome(value: str) -> int | None:
    """Every word of `value` must be known, so that `remove_from_cart` does not match `cart`."""
    if value in YES or value in NO:
        return POSITIVE if value in YES else IMPRESSION_ONLY
    return next((key for key in KEYWORDS if matches_keywords(value, KEYWORDS[key])), None)


def matches_keywords(value: str, keywords: frozenset[str]) -> bool:
    """Whether `value` without its stop words is a keyword or consists of keywords."""
    joined_forms, words = _tokenize(value)
    return not keywords.isdisjoint(joined_forms) or set() < words <= keywords


@lru_cache(4096)
def _tokenize(value: str) -> tuple[set[str], set[str]]:
    joined_forms = {normalize_name(value) or value, STOP_WORD_AFFIX.sub("", normalize_name(value))}
    return joined_forms, set(re.split(r"[\s_:.-]+", value)) - STOP_WORDS


def mask_unrated(ratings: Floats, options: ReadOptions) -> Floats:
    """Return `ratings` with NaN for `unrated_values` and for values below `rating_bottom`."""
    is_unrated = np.isin(ratings, np.array(options.unrated_values or (), np.float32))
    if options.rating_bottom is not None:
        is_unrated |= ratings < np.float32(options.rating_bottom)
    return np.where(is_unrated, np.float32("nan"), ratings)


def find_low_ratings(ratings: Floats, options: ReadOptions) -> Mask:
    """rating < min_rating, or else rating <= b + (top - b) / 3 with b = min(rating_bottom, 0)."""
    if options.min_rating is not None:
        return ratings < np.float32(options.min_rating)
    bottom = min(options.rating_bottom or 0, 0)
    return ratings <= np.float32(bottom + ((options.rating_top or -np.inf) - bottom) / 3)
