import pytest

MALFORMED_BODIES = [
    b"",
    b"{",
    b"[]",
    b"null",
    b"\xff\xfe",
    b"[" * 5000,
    b"{}",
    b'{"user": "a"}',
    b'{"user_id": 1.5}',
    b'{"user_id": ["a"]}',
    b'{"user_id": "\\ud800"}',
    b'{"\\ud800": 1}',
    b'{"user_id": "a", "k": NaN}',
    b'{"user_id": "a", "k": 0}',
    b'{"user_id": "a", "k": 1001}',
    b'{"user_id": ' + b"9" * 5000 + b"}",
    b'{"history": [' + b"1," * 1000 + b"1]}",
    b'{"user_id": "a", "item_id": "nothing"}',
    b'{"user_id": "a", "where": {"price": {"lt": [[]]}}}',
    b"[{}]",
    b"[[]]",
    b'[{"item_id": ""}]',
    b'[{"item_id": "\\ud800"}]',
    b'[{"item_id": {"a": 1}}]',
    b'[{"item_id": "a", "available": "perhaps"}]',
]


@pytest.mark.parametrize("route", ["recommend", "similar", "rank", "explain", "events", "items"])
def test_a_malformed_body_is_a_client_error(client, route):
    method, headers = "PUT" if route == "items" else "POST", {"content-type": "application/json"}
    for body in MALFORMED_BODIES:
        if body == b"[]" and route in ("events", "items"):
            continue
        response = client.request(method, f"/{route}", content=body, headers=headers)
        assert response.status_code in (400, 422), body[:50]
        assert isinstance(response.json()["detail"], str)


def test_the_openapi_schema_describes_the_routes_and_their_errors(client):
    schema = client.get("/openapi.json").json()
    assert {"/recommend", "/similar", "/rank", "/explain", "/events"} < set(schema["paths"])
    for operations in schema["paths"].values():
        for operation in operations.values():
            errors = [error for code, error in operation["responses"].items() if code[0] in "45"]
            references = {
                error["content"]["application/json"]["schema"]["$ref"] for error in errors
            }
            assert references == {"#/components/schemas/Error"}
    assert schema["components"]["schemas"]["Error"]["properties"]["detail"]["type"] == "string"


def test_health_reports_the_model_and_the_store(client):
    health = client.get("/health").json()
    assert (health["users"], health["store"], health["reload_error"]) == (400, "ok", None)
