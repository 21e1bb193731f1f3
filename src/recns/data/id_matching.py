"""Detection of known ids in a new format."""

import os

from recns.data.ids import Vocabulary


def are_ids_reformatted(new: Vocabulary, known: Vocabulary) -> bool:
    """Return whether over 80% of `new` are `known` ids with another case, prefix or suffix."""
    known_texts = {text.lower() for text in known.strings}
    comparisons = [
        (_strip_common_affixes(new), known_texts),
        ([text.lower() for text in new.strings], known_texts | set(_strip_common_affixes(known))),
    ]
    match_counts = (sum(text in candidates for text in texts) for texts, candidates in comparisons)
    return any(count > 0.8 * len(new) for count in match_counts)


def _strip_common_affixes(ids: Vocabulary) -> list[str]:
    """Return the ids in lower case, without their common non-digit prefix and suffix."""
    texts = [text.lower() for text in ids.strings]
    prefix_length, suffix_length = (
        len(os.path.commonprefix(strings).rstrip("0123456789"))  # noqa: RUF071
        for strings in (texts, [text[::-1] for text in texts])
    )
    return [text[prefix_length : len(text) - suffix_length] for text in texts]
