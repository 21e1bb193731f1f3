import asyncio
from unittest.mock import Mock

import httpx

from recns.model import inference


def test_python_the_command_and_http_agree(client, cli, files, model):
    def assert_equal_results(verb, body, flags, frame):
        expected = frame.to_dict("records")
        assert expected
        assert client.post(f"/{verb}", json=body).json() == expected
        assert cli(verb, files.model, *flags, "--json").json == expected

    a, b, c, d = items = list(model.item_ids[:4])
    user = "shopper-3"
    assert_equal_results(
        "recommend", {"user_id": user, "k": 4}, ["--user", user, "-k", 4], model.recommend(user, 4)
    )
    history_result = model.recommend(history=[a, b])
    assert_equal_results("recommend", {"history": [a, b]}, ["--history", a, b], history_result)
    response = client.get("/recommend", params={"history": [a, b]})
    assert response.json() == history_result.to_dict("records")
    assert_equal_results(
        "recommend",
        {"user_id": user, "history": [a], "allow": items, "deny": [b], "exclude": "shown"},
        ["--user", user, "--history", a, "--allow", *items, "--deny", b, "--exclude", "shown"],
        model.recommend(user, history=[a], allow=items, deny=[b], exclude="shown"),
    )
    assert_equal_results("similar", {"item_id": c}, ["--item", c], model.similar_items(c))
    body, flags = {"user_id": user, "items": items}, ["--user", user, "--item", *items]
    assert_equal_results("rank", body, flags, model.rank(user, items))
    body, flags = {"user_id": user, "item_id": d}, ["--user", user, "--item", d]
    assert_equal_results("explain", body, flags, model.explain(user, d))
    assert client.post("/rank", json={"user_id": user, "items": ["new"]}).json()[0]["score"] is None


def test_concurrent_requests_are_batched_and_get_their_own_results(client, model, monkeypatch):
    queries = [(user, k) for user in [*model.user_ids[:4], "unknown-user"] * 2 for k in (2, 3)]
    queries.append(("7", 2))
    expected = [model.recommend(user, k).to_dict("records") for user, k in queries]

    async def send_request(index, user_id, k):
        for _ in range(index % 4):  # requests arrive in different iterations of the event loop
            await asyncio.sleep(0)
        return await async_client.get("/recommend", params={"user_id": user_id, "k": k})

    async def send_requests():
        return await asyncio.gather(*(send_request(n, *query) for n, query in enumerate(queries)))

    transport = httpx.ASGITransport(client.app)
    async_client = httpx.AsyncClient(transport=transport, base_url="http://localhost")
    monkeypatch.setattr(inference, "recommend", recommend := Mock(wraps=inference.recommend))
    assert [response.json() for response in client.portal.call(send_requests)] == expected
    assert recommend.call_count == 2
