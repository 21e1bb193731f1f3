"""The served page, in a real browser with a viewport of 390 px."""

import shutil

import pandas as pd
import pytest
from playwright.sync_api import expect
from servers import post_events, serve_in_subprocess, wait_until

import recns

MARKUP = "<img src=x onerror=alert(1)>"
LARGE_ID = 2**53 + 1
LONG_TITLE = "Tent " + "Überlänge" * 12
FIND_CLIPPED_ELEMENTS = """() => [...document.querySelectorAll("body *")].filter(element => {
    const {left, right} = element.getBoundingClientRect(), {overflowY} = getComputedStyle(element);
    const overflows = element.scrollWidth > element.clientWidth + 1
        || overflowY !== "visible" && element.scrollHeight > element.clientHeight + 1;
    return element.checkVisibility() && (left < 0 || right > innerWidth || overflows);
}).map(element => element.outerHTML.slice(0, 100))"""


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    rows = [(user, item) for user in range(6) for item in (1, LARGE_ID)] + [(7, 1), (8, 5), (8, 6)]
    items = {
        "item_id": [LARGE_ID, 1, 5, 6],
        "title": [MARKUP, "Théière", "Mug", LONG_TITLE],
        "price": [30, 20, 5, 90],
        "recommended_storage_temperature": ["cold", "warm", "cold", "w" * 200],
    }
    events = pd.DataFrame(rows, columns=["user_id", "item_id"])
    model = recns.fit(events, valid=None, second_stage=False).with_items(pd.DataFrame(items))
    model.save(path := tmp_path_factory.mktemp("page") / "m")
    with serve_in_subprocess(path, RECNS_API_KEY="key") as client:
        client.model_path, client.headers["authorization"] = path, "Bearer key"
        yield client


@pytest.fixture
def page(page, client):
    """The page after its API key is entered. It must raise no script error."""
    expect.set_options(timeout=30_000)
    page.set_viewport_size({"width": 390, "height": 700})
    page.on("pageerror", (errors := []).append)
    page.clock.install()
    page.goto(str(client.base_url))
    expect(page.locator("#error")).to_contain_text("Enter the API key")
    submit_text(page, "requires its API key", "key")
    expect(page.locator("#results > li")).to_have_count(4)
    expect(page.locator("#filter")).to_be_visible()
    yield page
    assert not errors


def submit_text(page, label, text):
    page.get_by_label(label).fill(text)
    page.get_by_label(label).press("Enter")


def assert_not_clipped(page):
    assert page.evaluate(FIND_CLIPPED_ELEMENTS) == []
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


def test_search_history_and_filters(page):
    results, heading, error = map(page.locator, ("#results > li", "#heading", "#error"))
    for label in ("Find an item", "Find a user"):
        submit_text(page, label, " ")
        expect(page.locator(".options button").first).to_be_visible()
        page.keyboard.press("Escape")
    assert "#" not in page.url

    page.get_by_label("Find an item").fill("tent")
    expect(page.locator(".options li")).to_have_count(1)
    assert_not_clipped(page)
    page.locator("#item-options").get_by_text("Similar").click()
    expect(heading).to_have_text(f"Similar to {LONG_TITLE}")

    submit_text(page, "Find an item", "theiere")
    expect(heading).to_have_text("For this history")
    expect(results.first).to_be_in_viewport(ratio=1)
    expect(results.first).to_contain_text(MARKUP)
    expect(results.first.locator(".contributions")).to_contain_text("Théière")
    assert page.locator("img").count() == 0
    assert_not_clipped(page)

    results.first.get_by_text("Similar").press("Enter")
    expect(heading).to_have_text(f"Similar to {MARKUP}")
    assert str(LARGE_ID) in page.url
    page.go_back()
    for price_limit, expected_count in (("50", 2), ("10", 1)):
        submit_text(page, "Value", price_limit)
        expect(results).to_have_count(expected_count)
        expect(page.locator("#filters li")).to_have_text([f"price is under {price_limit}"])
    page.reload()
    expect(results).to_contain_text(["Mug"])
    submit_text(page, "Value", "cheap")
    expect(error).to_contain_text("holds numbers")
    expect(error).to_be_in_viewport(ratio=0.99)
    assert_not_clipped(page)


def test_users_and_contributions(page, client):
    heading, error, events = map(page.locator, ("#heading", "#error", "#user-events li"))
    page.goto(f"{client.base_url}#history=404&user=nobody")
    expect(error).to_contain_text("no item “404”")
    expect(error).to_contain_text("The user 'nobody' has no events")
    expect(error).to_be_in_viewport(ratio=0.99)

    post_events(client, *[{"user_id": 100, "item_id": 6, "event": "dislike"}] * 101)
    page.goto(f"{client.base_url}#user=100")
    expect(page.locator("#status")).to_contain_text("only impressions or dislikes")
    page.get_by_text("Older ones are not listed").click()
    expect(events).to_have_count(100)
    assert_not_clipped(page)

    contributions = [("a", 3), ("b", 2), ("c", 1), ("d", -0.25), ("e", -0.5), ("f", -4)]
    explanation = [{"reason": reason, "contribution": value} for reason, value in contributions]
    page.route("**/explain", lambda route: route.fulfill(json=explanation))
    pending_routes = []
    page.route("**/users/7?*", lambda route: pending_routes.append(route))
    submit_text(page, "Find a user", "7")
    page.wait_for_url("**user=7*")
    submit_text(page, "Find a user", "8")
    expect(events).to_have_count(2)
    with page.expect_request_finished(lambda request: "/users/7?" in request.url):
        pending_routes[0].continue_()
    page.wait_for_timeout(200)
    expect(heading).to_have_text("For user 8")  # the late response for user 7 is discarded
    expected = ["a +3.00", "b +2.00", "f \u22124.00", "e \u22120.50", "everything else +0.75"]
    expect(page.locator(".contributions").first.locator("li")).to_have_text(expected)
    assert_not_clipped(page)


def test_basket_and_session(page, client):
    results, heading, error = map(page.locator, ("#results > li", "#heading", "#error"))
    submit_text(page, "Add an item to the basket", "mug")
    expect(heading).to_have_text("For this basket")
    expect(page.locator("#status")).to_contain_text("items in the basket")
    expect(results).to_have_count(3)
    expect(results.first.locator(".contributions")).to_contain_text("Mug")
    page.get_by_label(f"Add to basket: {LONG_TITLE}").click()
    expect(results).to_have_count(2)
    page.reload()
    expect(page.locator("#basket li")).to_have_text(["Mug", LONG_TITLE])
    assert_not_clipped(page)
    for title, expected_count in (("Mug", 3), (LONG_TITLE, 4)):
        page.get_by_label(f"Remove {title}").click()
        expect(results).to_have_count(expected_count)

    session_id = MARKUP + "s" * 60
    submit_text(page, "Session id", session_id)
    expect(error).to_contain_text("has no positive events")
    post_events(client, {"session_id": session_id, "item_id": 1})
    page.reload()
    expect(heading).to_have_text(f"For session {session_id}")
    expect(page.locator("#status")).to_contain_text("this session's events")
    expect(results.first.locator(".contributions")).to_contain_text("Théière")
    expect(error).to_be_hidden()
    assert page.locator("img").count() == 0
    assert_not_clipped(page)
    submit_text(page, "Find a user", "8")
    expect(heading).to_have_text("For user 8")
    expect(page.locator("#selected-session li")).to_have_count(0)


def test_recovery_after_an_outage_and_a_model_swap(page, client, tmp_path):
    def wait_for_text(selector, condition):
        def poll_page():
            page.clock.fast_forward(2000)
            return condition(page.locator(selector).text_content())

        wait_until(poll_page)

    page.route("**/*", lambda route: route.abort())
    page.get_by_label("Add to history: Mug").click()
    wait_for_text("#error", lambda text: "is unreachable" in text)
    page.unroute("**/*")
    wait_for_text("#heading", lambda text: text == "For this history")
    wait_for_text("#alerts", lambda text: not text.strip())

    model = recns.load(shutil.copy(client.model_path, tmp_path))
    client.model_path.write_bytes(b"corrupt")
    wait_for_text("#health-error", lambda text: "does not load" in text)
    expect(page.locator("#health-error")).to_be_in_viewport(ratio=0.99)
    assert_not_clipped(page)
    model.with_items(pd.DataFrame({"item_id": [1], "title": ["Teapot"]})).save(client.model_path)
    wait_for_text("#results", lambda text: "Teapot" in text)
    wait_for_text("#alerts", lambda text: not text.strip())
