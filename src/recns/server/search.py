"""Text search over item titles and ids, ignoring case, accents and punctuation."""

from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recns.data.ids import UNKNOWN, Vocabulary
from recns.data.item_table import ItemTable
from recns.kernels import Floats, Ints, Mask

Table = ItemTable | Vocabulary
MAX_QUERY_WORDS = 8
IGNORED_CHARACTERS = r"[\p{P}\x{300}-\x{36f}\x{2bc}`]"
TITLE_SUFFIX = r"\s*\([^()]*\)$"
"""A trailing qualifier such as " (1995)", which an exact match may omit."""


def search_table(table: Table, query: str, priority: Floats | Ints, k: int) -> Ints:
    """Return the indices of the k best matches, by match quality and then descending `priority`.

    A row's name is its title, or else its id. A numeric query matches the id of a titled row only
    in full, and only if no name matches, because that id is not displayed.
    """
    ids, query = table if isinstance(table, Vocabulary) else table.ids, query.strip()
    if not query:
        return np.argsort(-priority, kind="stable")[:k]
    words = _normalize_texts(pa.array([query]))[0].as_py().split()
    joined_query, quality = "".join(words), np.zeros(len(ids), np.int8)
    names, joined_names, short_names, joined_ids = _build_index(table)
    if words:
        if not joined_query.isdecimal():
            quality[_match_words(joined_ids, [joined_query])] = 1
        quality[_match_words(joined_names, words)] = 2
        quality[_match_words(names, words)] = 3
        for texts in (joined_names, short_names):
            quality[pc.equal(texts, joined_query).to_numpy(zero_copy_only=False)] = 4
    (id_index,) = ids.get_indices([query])
    is_hidden = isinstance(table, ItemTable) and query.isdecimal() and quality.any()
    if id_index != UNKNOWN and not is_hidden:
        quality[id_index] = 5
    matches = np.flatnonzero(quality)
    return matches[np.lexsort((-priority[matches], -quality[matches]))[:k]]


@lru_cache(2)
def _build_index(table: Table) -> tuple[pa.Array, ...]:
    """Return the normalized names, and without spaces: the names, the short names and the ids."""
    if isinstance(table, Vocabulary):
        names = ids = pa.array(table.strings, pa.large_string())
    else:
        ids = pa.array(table.ids.strings, pa.large_string())
        names = pa.array(np.where(table.titles == "", table.ids.strings, table.titles), ids.type)
    short_names = pc.replace_substring_regex(names, TITLE_SUFFIX, "")
    normalized = [_normalize_texts(texts) for texts in (names, short_names, ids)]
    return normalized[0], *(pc.replace_substring_regex(texts, r"\s", "") for texts in normalized)


def _normalize_texts(texts: pa.Array) -> pa.Array:
    decomposed = pc.utf8_lower(pc.utf8_normalize(texts, "NFKD"))
    return pc.replace_substring_regex(decomposed, IGNORED_CHARACTERS, "")


def _match_words(texts: pa.Array, words: list[str]) -> Mask:
    is_match = np.ones(len(texts), bool)
    for word in words[:MAX_QUERY_WORDS]:
        is_match &= pc.match_substring(texts, word).to_numpy(zero_copy_only=False)
    return is_match
