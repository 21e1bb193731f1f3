"""An item table as TF-IDF terms: the words of its texts, its labels, and bins of its numbers."""

import re
import unicodedata
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from scipy import sparse

from recns.data.column_names import AVAILABLE_COLUMN
from recns.data.item_columns import ItemColumn, LabelColumn, NumberColumn, TextColumn
from recns.data.item_table import ItemTable
from recns.kernels import Floats, Ints
from recns.kernels.ragged import RaggedArray, build_pair_matrix
from recns.retrieval.training_data import TrainingData

HAN = "\u3400-\u9fff"
UNSPACED = f"\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff{HAN}\uac00-\ud7af"
"""Thai, Lao, Burmese, Khmer, Japanese, Chinese and Korean, whose terms are character bigrams."""
MARKS = "\u0300-\u036f\u0591-\u05c7\u064b-\u065f\u0900-\u0963\u0966-\u0dff"
"""Accents and vowel signs, which are parts of words."""
WORD = re.compile(f"(?=([{UNSPACED}]{{2}}))|((?:[^\\W_{UNSPACED}]|[{MARKS}])+|[{HAN}])")
ASCII_WORD = re.compile("[a-z0-9]+")
MAX_TEXT_LENGTH = 2000
BIN_COUNT = 8
_cache: WeakKeyDictionary[ItemTable, "TermMatrix"] = WeakKeyDictionary()


class TermMatrix(NamedTuple):
    weights: sparse.csr_array
    """Items x terms: ln(items / items with the term), with unit norm within each column."""
    columns: Ints
    """The column of each term, as an index into `column_names`."""
    column_names: tuple[str, ...]


def get_term_matrix(items: ItemTable) -> TermMatrix:
    if items not in _cache:
        parts = {
            name: weights
            for name, column in items.columns.items()
            if name != AVAILABLE_COLUMN and (weights := _compute_tf_idf(column, len(items))).nnz
        }
        empty = sparse.csr_array((len(items), 0), dtype=np.float32)
        weights = sparse.hstack([empty, *parts.values()], format="csr", dtype=np.float32)
        columns = np.arange(len(parts), dtype=np.int32).repeat([p.shape[1] for p in parts.values()])
        _cache[items] = TermMatrix(weights, columns, tuple(parts))
    return _cache[items]


def impute_cold_items(data: TrainingData, *tables: Floats) -> list[Floats]:
    """Return tables in which an item with no positive has the mean row of its terms' items."""
    weights, is_cold = get_term_matrix(data.items).weights, data.item_user_counts == 0
    if not is_cold.any():
        return list(tables)
    cold_terms = _normalize_sums(weights[is_cold])
    used = np.unique(cold_terms.indices)
    items_by_term = _normalize_sums((weights[:, used] * ~is_cold[:, None]).T.tocsr())
    copies = [np.pad(table, ((0, len(is_cold) - len(table)), (0, 0))) for table in tables]
    for table in copies:
        table[is_cold] = cold_terms[:, used] @ (items_by_term @ table)
    return copies


def tokenize(text: str) -> list[str]:
    text = text[:MAX_TEXT_LENGTH]
    if text.isascii():
        return ASCII_WORD.findall(text.lower())
    matches = WORD.findall(unicodedata.normalize("NFKC", text).casefold())
    return [bigram or word for bigram, word in matches]


def _normalize_sums(matrix: sparse.csr_array) -> sparse.csr_array:
    return (sparse.diags_array(1 / matrix.sum(axis=1).clip(min=1e-9)) @ matrix).tocsr()


def _extract_terms(column: ItemColumn, item_count: int) -> RaggedArray:
    if isinstance(column, TextColumn):
        codes: dict[str, int] = {}
        rows = [[codes.setdefault(w, len(codes)) for w in tokenize(text)] for text in column.values]
        flat = np.fromiter((code for row in rows for code in row), np.int32)
        return RaggedArray.from_lengths(np.fromiter(map(len, rows), np.int32), flat)
    if isinstance(column, LabelColumn):
        return column.codes
    if isinstance(column, NumberColumn) and column.is_present.any():
        values = column.values[column.is_present]
        edges = np.unique(np.quantile(values, np.arange(1, BIN_COUNT) / BIN_COUNT, method="lower"))
        return RaggedArray.from_lengths(column.is_present.astype("i4"), edges.searchsorted(values))
    return RaggedArray.empty(item_count)


def _compute_tf_idf(column: ItemColumn, item_count: int) -> sparse.csr_array:
    terms = _extract_terms(column, item_count)
    shape = item_count, terms.values.max(initial=0) + 1
    incidence = build_pair_matrix(terms.row_indices, terms.values, shape)
    frequencies, document_count = incidence.sum(axis=0), np.count_nonzero(terms.lengths)
    weights = incidence @ sparse.diags_array(np.log((document_count + 1) / frequencies.clip(min=1)))
    norms = np.sqrt((weights * weights).sum(axis=1)).clip(min=1e-9)
    is_informative = (frequencies > 1) & (frequencies < item_count)
    return (sparse.diags_array(1 / norms) @ weights)[:, is_informative].tocsr()
