import numpy as np
import pytest
from retriever_helpers import create_training_data

from recns.data.item_table import ItemTable
from recns.retrieval.terms import get_term_matrix, impute_cold_items, tokenize


@pytest.mark.parametrize(
    ("text", "related", "unrelated"),
    [
        ("Crème BRÛLÉE", "crème fraîche", "tarte"),
        ("红色电热水壶", "不锈钢水壶", "帐篷"),
        ("Красный чайник", "ЧАЙНИК, синий", "палатка"),
        ("लाल केतली", "नीली केतली", "तंबू"),
        ("กาต้มน้ำสีแดง", "กาต้มน้ำไฟฟ้า", "เต็นท์"),
    ],
)
def test_related_texts_share_a_term_in_any_script(text, related, unrelated):
    assert set(tokenize(text)) & set(tokenize(related))
    assert not set(tokenize(text)) & set(tokenize(unrelated))


def test_numbers_share_a_term_within_each_of_eight_quantile_bins():
    table = ItemTable.from_records([{"item_id": n, "price": n**2 + 0.5} for n in range(16)])
    weights = get_term_matrix(table).weights.toarray()
    np.testing.assert_allclose(weights @ weights.T, np.kron(np.eye(8), np.ones((2, 2))), atol=1e-6)


def test_cold_item_gets_the_mean_embedding_of_its_terms_items():
    titles = {"a": "red", "b": "red", "c": "blue", "d": "red", "e": "blue", "f": "green"}
    data = create_training_data(
        [("u", item, 1, 0) for item in "abc"], ItemTable.from_titles(titles)
    )
    (actual,) = impute_cold_items(data, np.array([[1], [3], [7]], np.float32))
    np.testing.assert_allclose(actual[:, 0], [1, 3, 7, 2, 7, 0], rtol=1e-5)
