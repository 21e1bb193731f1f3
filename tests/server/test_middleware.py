import json

import pytest
from servers import LOOPBACK_POLICY, save_small_model, serve_in_process

from recns.server.middleware import AccessPolicy


@pytest.mark.parametrize(
    ("policy", "headers", "expected_statuses"),
    [
        (LOOPBACK_POLICY, {"origin": "http://localhost"}, (200, 200, 200)),
        (LOOPBACK_POLICY, {"origin": "http://localhost:81"}, (200, 200, 403)),
        (AccessPolicy(None, ["localhost", "shop"], ["shop"]), {}, (200, 403, 403)),
        (AccessPolicy(None, None, []), {}, (200, 403, 403)),
        (AccessPolicy("key", None, []), {"authorization": "Bearer kez"}, (401, 401, 401)),
        (AccessPolicy("key", None, []), {"authorization": "Bearer key"}, (200, 200, 200)),
    ],
)
def test_authorization_of_each_route(tmp_path, policy, headers, expected_statuses):
    def request_inference(**context):
        return [
            client.get("/recommend", params=context),
            client.post("/recommend", json=context),
            client.post("/rank", json=context | {"items": ["i1"]}),
            client.post("/explain", json=context | {"item_id": "i1"}),
        ]

    event = {"user_id": "user-1", "item_id": "i1"}
    with serve_in_process(save_small_model(tmp_path / "m"), policy) as client:
        client.headers.update(headers)
        public = request_inference(history=["i2"])
        public += [client.post("/similar", json={"item_id": "i1"}), client.get("/items")]
        named = request_inference(user_id="user-1") + request_inference(user_id=0, history=["i2"])
        private = [client.post("/events", json=[event]), client.put("/items", json=[])]
        private += [client.get("/users"), client.get("/users/user-1")]
        private += [client.delete("/users/a")] if expected_statuses[2] != 200 else []
        for responses, expected in zip((public, named, private), expected_statuses, strict=True):
            assert {response.status_code for response in responses} == {expected}
        assert client.get("/health").is_success
        form_headers = {"content-type": "text/plain"}
        response = client.post("/events", content=json.dumps([event]), headers=form_headers)
        assert response.is_client_error


def test_oversized_bodies_and_unknown_hosts_are_rejected(client):
    assert client.post("/recommend", content=(b" " * 4096 for _ in range(300))).status_code == 413
    assert client.post("/events", json=[{"item_id": 1}] * 10_001).status_code == 422
    assert client.get("/health", headers={"host": "shop.example"}).status_code == 400
    assert client.get("/health", headers={"host": "localhost:1"}).status_code == 200


def test_unknown_ids_are_reported_in_a_header(client, model):
    body = {"user_id": "shopper-3", "deny": [model.item_ids[0], "gone\r\nx: é"]}
    response = client.post("/recommend", json=body)
    assert len(response.json()) == 10
    assert r"'gone\r\nx: \xe9'" in response.headers["recns-warning"]
    assert "recns-warning" not in client.post("/recommend", json={"user_id": "shopper-3"}).headers


@pytest.mark.parametrize(
    ("method", "url", "body", "expected_text"),
    [
        ("POST", "/recommend?deny=a&k=3", {"user_id": "a"}, "'deny', 'k'"),
        ("POST", "/similar?k=3", {"item_id": "a"}, "'k'"),
        ("POST", "/events?user_id=a", [{"item_id": "a"}], "'user_id'"),
        ("PUT", "/items?available=false", [{"item_id": "a"}], "'available'"),
        ("DELETE", "/users/a?dry_run=1", None, "'dry_run'"),
        ("GET", "/recommend?user_id=a", {"deny": ["a"]}, "no body"),
        ("GET", "/recommend?user_id=a&where={}&where={}", None, "'where' is repeated"),
        ("GET", "/recommend?user_id=a&denied=a", None, "denied"),
        ("GET", "/items?query=a", None, "query.query"),
        ("GET", "/users?limit=1", None, "limit"),
        ("GET", "/users/a?limit=1", None, "limit"),
    ],
)
def test_input_that_a_route_would_ignore_is_rejected(client, method, url, body, expected_text):
    response = client.request(method, url, json=body)
    assert response.status_code == 422
    assert expected_text in response.json()["detail"]
