import pandas as pd
import pytest
from helpers import QUICK
from servers import serve_in_process

import recns

TITLES = {  # in descending order of popularity
    "300": "Heathers (1989)",
    "12001": "The Atlas",
    "sku-77": "Spider-Man 2 (2004)",
    "4": "Spider-Man (2002)",
    "5": "WALL·E",
    "6": "Ocean\u2019s Eleven",
    "7": "Heat (1995)",
    "8": "300 (2006)",
    "9": "2001: A Space Odyssey",
    "4242": "",
}


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    rows = [(user, item) for rank, item in enumerate(TITLES) for user in range(12 - rank)]
    items = pd.DataFrame(TITLES.items(), columns=["item_id", "title"])
    model = recns.fit(pd.DataFrame(rows, columns=["user_id", "item_id"]), **QUICK).with_items(items)
    model.save(path := tmp_path_factory.mktemp("search") / "m")
    with serve_in_process(path) as client:
        yield client


@pytest.mark.parametrize(
    ("query", "expected_ids"),
    [
        ("spiderman", ["4", "sku-77"]),
        ("man spider", ["sku-77", "4"]),
        ("wall-e", ["5"]),
        ("ocean's", ["6"]),
        ("OCEANS \u00e9leven", ["6"]),
        ("heat", ["7", "300", "12001"]),
        ("300", ["8"]),
        ("2001", ["9"]),
        ("77", []),
        ("12001", ["12001"]),
        ("sku-7", ["sku-77"]),
        ("424", ["4242"]),
        ("?", []),
        ("", ["300", "12001", "sku-77"]),
    ],
)
def test_item_search(client, query, expected_ids):
    rows = client.get("/items", params={"q": query, "k": 3}).json()
    assert [row["item_id"] for row in rows] == expected_ids


def test_user_search_lists_the_exact_id_first(client):
    assert [row["user_id"] for row in client.get("/users?q=1").json()] == [1, 10, 11]
