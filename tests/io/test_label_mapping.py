"""Outcomes, rating scales, placeholder ids and the schema that later files inherit."""

import numpy as np
import pandas as pd
import pytest

import recns
from recns.config.reading import ReadOptions
from recns.data.events import ANONYMOUS_USER, DISLIKE, IMPRESSION_ONLY, POSITIVE, RETURN
from recns.io.event_reader import read_events


@pytest.fixture
def read_text(tmp_path):
    def write_and_read(text, earlier=None, name="log.csv", **options):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return read_events(tmp_path / name, ReadOptions.from_mapping(options), earlier)

    return write_and_read


def build_csv(header, *rows):
    return f"user_id,item_id,{header}\n" + "".join(f"u,i{n},{row}\n" for n, row in enumerate(rows))


POS, IMP, DIS, RET = POSITIVE, IMPRESSION_ONLY, DISLIKE, RETURN


@pytest.mark.parametrize(
    ("header", "rows", "options", "expected"),
    [
        (
            "event",
            ["VIEW", "add_to_cart", "Product Added", "beginCheckout"],
            {},
            [POS, POS, POS, POS],
        ),
        (
            "feedback",
            ["like", "Dislike", "thumbs down", "not_interested"],
            {},
            [POS, DIS, DIS, DIS],
        ),
        ("action", ["impression", "view", "skip"], {}, [IMP, POS, IMP]),
        ("event", ["buy", "refund"], {"dislike_values": "Refund"}, [POS, DIS]),
        ("event", ["click", "view"], {"shown_values": "view"}, [POS, IMP]),
        ("clicked", ["ja", "Nein", "VRAI", "não"], {}, [POS, IMP, POS, IMP]),
        ("play_count", [3, 0, 1.5], {}, [POS, IMP, POS]),
        ("quantity", [3, -3, 0], {}, [POS, RET, IMP]),
        (
            "event",
            ["purchase", "Refund", "return", "cancel", "Order Cancelled"],
            {},
            [POS, RET, RET, RET, RET],
        ),
        ("event", ["buy", "rma"], {"return_values": "rma"}, [POS, RET]),
        ("event,qty", ["buy,2", "buy,-1", "view,", "view,0"], {}, [POS, RET, POS, POS]),
        ("event,qty", ["buy,2", "uncart,-1"], {"shown_values": "uncart"}, [POS, IMP]),
        ("clicked,event", ["1,buy", "0,refund"], {}, [POS, RET]),
        ("event", ["hide", "refund"], {"clicked_col": "none"}, [POS, RET]),
        ("type", ["sale", "return"], {}, [POS, RET]),
        ("order_id,status", ["1,completed", "2,wc-cancelled"], {}, [POS, RET]),
        (
            "order_id,status",
            ["1,paid", "2,refunded"],
            {"status_col": "none", "clicked_col": "none"},
            [POS, POS],
        ),
        ("Units Sold", [3, 0], {"clicked_col": "Units Sold"}, [POS, IMP]),
        ("n", [3, 0], {"clicked_col": "n", "clicked_type": "count"}, [POS, IMP]),
        ("rating", [0, 0, 0, 9, 2], {}, [POS, POS, POS, POS, DIS]),
        ("rating", [0, 0, 0, 9, 2], {"rating_bottom": 0}, [DIS, DIS, DIS, POS, DIS]),
        ("rating", [0, 0, 0, 9, 2], {"shown_values": "0"}, [IMP, IMP, IMP, POS, DIS]),
        ("rating", [0, 0, 9, 2], {"unrated_values": "0"}, [POS, POS, POS, DIS]),
        ("rating", [0, 0, 0, 1], {}, [DIS, DIS, DIS, POS]),
        ("rating", [-1, 5, 1], {}, [POS, POS, DIS]),
        ("rating", [-1, 0, 1], {}, [DIS, POS, POS]),
        ("rating", [-8, -2, 1, 10], {"rating_bottom": -10}, [DIS, POS, POS, POS]),
        ("rating", [2, 3, 10], {"min_rating": 3}, [DIS, POS, POS]),
        ("rating", [1, 3, 5, 999], {"unrated_values": "999"}, [DIS, POS, POS, POS]),
        ("event,rating", ["buy,0", "buy,4", "buy,1"], {}, [POS, POS, DIS]),
        ("event,rating", ["view,n/a"] * 300 + ["rate,5", "rate,1"], {}, [POS] * 301 + [DIS]),
        ("rating", ["PG-13", "G"], {}, [POS, POS]),
        ("rating", [9, 3, 4, 0], {}, [POS, DIS, POS, DIS]),
        ("rating", [5, '"1,5"', 2], {}, [POS, DIS, POS]),
        ("rating", [4, 2], {"rating_top": 10}, [POS, DIS]),
        ("rating", [5, 3.5, 3.4], {"min_rating": 3.5}, [POS, POS, DIS]),
        ("score", [5, 3], {"min_rating": 4, "clicked_col": "score"}, [POS, DIS]),
        ("rating", [5, 1], {"clicked_col": "none"}, [POS, POS]),
        ("rating", [5, 1], {"rating_col": "none"}, [POS, POS]),
        ("rating", [5, "", 1], {"shown_values": ""}, [POS, IMP, DIS]),
        ("event,rating", ["view,", "rate,1", "rate,5"], {}, [POS, DIS, POS]),
        ("clicked,rating", ["0,0", "1,1", "1,5", "1,NA"], {}, [IMP, DIS, POS, POS]),
        ("clicked,event", ["0,row 1", "1,row 2", "1,dislike"], {}, [IMP, POS, DIS]),
        ("clicked,event", ["1,hover", "1,buy"], {"shown_values": "hover"}, [IMP, POS]),
        ("rating", [5, 2, 1], {"dislike_values": "2", "click_values": "1"}, [POS, DIS, POS]),
        ("rating,verified", ["5,no", "1,yes"], {"rating_col": "rating"}, [POS, DIS]),
        ("type,status", ["view,completed", "buy,completed"], {}, [POS, POS]),
        ("is_click,is_hate", ["1,0", "1,1", "0,1", "0,0"], {}, [POS, DIS, DIS, IMP]),
    ],
)
def test_outcomes(read_text, header, rows, options, expected):
    assert read_text(build_csv(header, *rows), **options).outcomes.tolist() == expected


@pytest.mark.parametrize(
    ("header", "rows", "message"),
    [
        ("event", ["buy", "remove_from_cart"], "row 2.*'remove_from_cart'.*--dislike-values"),
        ("event", ["like", "unlike"], "'unlike'"),
        ("event", ["page_view", "buy", "click"], "row 1.*'page_view' beside clicks"),
        ("behavior_type", [1, 4], "'4'"),
        ("rating", [5, ""], "row 2, column 'rating': '' is not a rating"),
        ("rating", [0, 0, 9, 2], "--rating-bottom 0, or --unrated-values 0"),
        ("rating", [1, 3, 5, 999], "--unrated-values 999"),
        ("thumb", ["like", "dislike"], "'thumb' holds"),
        ("gekauft", ["ja", "nein"], "'gekauft' holds"),
    ],
)
def test_ambiguous_outcomes_are_refused(read_text, header, rows, message):
    with pytest.raises(recns.RecnsError, match=message):
        read_text(build_csv(header, *rows))


def test_event_types_and_ratings_do_not_depend_on_row_order(read_text):
    rows = ["View,", "buy,4.5", "like,", "view,"]
    for order in (1, -1):
        events = read_text(build_csv("event,rating", *rows[::order]))
        assert events.event_type_names.strings.tolist() == ["buy", "like", "view"]
        assert events.event_types.tolist() == [2, 0, 1, 2][::order]
        np.testing.assert_array_equal(events.ratings, [np.nan, 4.5, np.nan, np.nan][::order])


@pytest.mark.parametrize(
    ("users", "options", "expected"),
    [
        (["7", "NA", "7.0", "", "null", "007"], {}, ["7", None, "7", None, None, "007"]),
        (["ann", "NA", ""], {}, ["ann", "NA", None]),
        (["ann", "undefined", "(not set)", "Guest"], {}, ["ann", None, None, None]),
        (["ann", "guest", ""], {"literal_ids": "guest"}, ["ann", "guest", None]),
        (["5", "0"], {"guest_values": "0"}, ["5", None]),
        (["1.0", "1.5", "1"], {}, ["1.0", "1.5", "1"]),
    ],
)
def test_anonymous_users(read_text, users, options, expected):
    events = read_text("user,item\n" + "".join(f"{user},a\n" for user in users), **options)
    assert [
        None if user == ANONYMOUS_USER else events.user_ids.strings[user] for user in events.users
    ] == expected
    assert f"{expected.count(None)} anonymous row" in events.origin


def test_later_file_inherits_the_schema(read_text):
    first = read_text(
        build_csv("rating,date", "10,25/01/2026", "5,01/02/2026"), min_rating=4
    ).read_options
    later = read_text(
        build_csv("rating,date", "3,01/03/2026", "3.5,02/03/2026"), first.without(["min_rating"])
    )
    assert later.outcomes.tolist() == [DIS, POS]
    assert later.timestamps[1] - later.timestamps[0] == 86400
    assert read_text(build_csv("rating", 3.5), first).outcomes.tolist() == [DIS]
    with pytest.raises(recns.RecnsError, match="beside clicks"):
        read_text(
            build_csv("event", "view"), read_text(build_csv("event", "click", "buy")).read_options
        )
    viewed = read_text(build_csv("event", "view", "buy")).read_options
    assert read_text(build_csv("event", "view", "click"), viewed).outcomes.tolist() == [POS, POS]
    assert read_text(build_csv("event", "view"), viewed, shown_values="view").outcomes.tolist() == [
        IMP
    ]


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("1::a::5::10\n", {"format": "movielens", "min_rating": 3}),
        ("a 1\n", {"columns": "item,user"}),
        ("1 a\n", {"format": "adjacency"}),
        ("who~what\n1~a\n", {"separator": "~", "user_col": "who", "item_col": "what"}),
    ],
)
def test_inherited_layout_reads_its_own_files_and_standard_ones(read_text, text, options):
    earlier = read_text(text, **options).read_options
    plain = pd.DataFrame({"user_id": ["1"], "item_id": ["a"]})
    for events in (
        read_text(text, earlier, "later.txt"),
        read_text(plain.to_csv(index=False), earlier),
        read_events(plain, ReadOptions(), earlier),
    ):
        assert (events.user_ids.strings.tolist(), events.item_ids.strings.tolist()) == (
            ["1"],
            ["a"],
        )
        assert events.read_options == earlier


@pytest.mark.parametrize("item_id", ["007", "+7", "-0", "0xE8D4A51000", "0XF4240", str(2**64)])
def test_ids_that_parse_as_numbers_keep_their_text(read_text, item_id):
    events = read_text("user,item\n" + "u,7\n" * 150 + f"u,{item_id}\n")
    assert events.item_ids.strings.tolist() == ["7", item_id]


def test_option_without_a_column_is_reported(read_text):
    assert "--dislike-values" in read_text(build_csv("note", "x"), dislike_values="bad").origin


def test_only_previously_unused_columns_stay_ignored(read_text):
    for name in ("on_sale", "label"):
        earlier = read_text(build_csv(name, 1, 0), clicked_col="none").read_options
        assert read_text(build_csv(name, 1, 0), earlier).outcomes.tolist() == [POS, POS]
        assert read_text(build_csv("clicked", 1, 0), earlier).outcomes.tolist() == [POS, IMP]


def test_resolved_schema_is_stored_and_inherited(read_text):
    rows = ["0,2026-01-01,1"] * 3 + ["10,2026-01-01,2"]
    schema = read_text(build_csv("Stars,Order Date,Qty", *rows)).read_options
    assert schema.model_dump(exclude_none=True) == {
        "user_col": "user_id",
        "item_col": "item_id",
        "rating_col": "Stars",
        "quantity_col": "Qty",
        "time_col": "Order Date",
        "rating_top": 10,
        "unrated_values": ("0",),
    }
    later = read_text(build_csv("rating", 0, 3), schema)
    assert later.outcomes.tolist() == [POS, DIS]
    np.testing.assert_array_equal(later.ratings, [np.nan, 3])
    assert read_text(build_csv("Stars", 1), schema, clicked_col="none").outcomes.tolist() == [POS]


def test_return_has_its_absolute_quantity(read_text):
    events = read_text(build_csv("event,quantity", "buy,-2", "refund,3", "refund,"))
    assert events.outcomes.tolist() == [RET] * 3
    np.testing.assert_array_equal(events.quantities, [2, 3, np.nan])


def test_placeholder_items_are_skipped_and_counted(read_text):
    text = "user,item,event\nu,mug,view\nu,undefined,view\nv,,scroll\nv,NA,view\n"
    events = read_text(text)
    assert (events.item_ids.strings.tolist(), events.items.tolist()) == (["NA", "mug"], [1, 0])
    assert "no item: 1." in events.origin
    assert "'undefined' (--literal-ids): 1." in events.origin
    assert len(read_text(text, literal_ids="undefined")) == 3


def test_woocommerce_customer_zero_is_anonymous(read_text):
    text = "order_id,product_id,customer_id\n1,5,0\n2,5,0\n3,6,8\n"
    assert read_text(text).users.tolist() == [ANONYMOUS_USER, ANONYMOUS_USER, 0]
    assert read_text(text, literal_ids="0").users.tolist() == [0, 0, 1]
