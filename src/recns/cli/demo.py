"""The demo: the whole job on a simulated shop."""

from pathlib import Path
from typing import Annotated, Any

import typer

import recns
from recns.cli.output import print_line, print_table
from recns.cli.report import report_training
from recns.io import check_output, create_directory

METRICS = "recall@10", "ndcg@10", "coverage@10", "auc"
FILES = "train.csv", "test.csv", "products.csv", "shop.recns"


def run_demo(
    out: Annotated[Path | None, typer.Option(help="A directory for the log and model.")] = None,
) -> None:
    """Train on a simulated shop, and show the scores and a few lists."""
    paths = [create_directory(out) / name for name in FILES] if out else []
    for path in paths:
        check_output(path)
    print("The data is simulated: a shop with sessions, orders, trends and repeat purchases.")
    print("The first run also compiles some kernels.", flush=True)

    from recns.io.table_writer import write_table
    from recns.training.precompile import precompile_in_background

    with precompile_in_background():
        log = recns.simulate_shop(shoppers=1200, days=84, sessions=True)
        (train, test), products = log.split(0.1, "time"), recns.simulate_products()
        model = recns.fit(train, items=products, search=[], l2=0.01)
    report_training(model.state, None, as_json=False)

    scores = model.evaluate(test, METRICS)
    print("\nOn the events after the training period:")
    rows = [(name, score) for name, score in scores.items() if "@" in name or name == "auc"]
    print_table([("", "score"), *rows])

    def print_list(title: str, user: str | None = None, where: Any = None, **context: Any) -> None:
        print(f"\n{title}:")
        for row in model.recommend(user, k=3, where=where, **context).itertuples():
            reason = model.explain(user, row.item_id, k=1, **context)["reason"][0]
            print(f"  {row.title:28} {reason}")

    positives = train.to_frame().query("clicked == 1")
    for user in positives["user_id"].value_counts().index[[0, 100]]:
        items = positives[positives["user_id"] == user]["item_id"].drop_duplicates(keep="last")
        print_list(f"{user}, whose latest items are {', '.join(items[-3:])}", user)
    print_list("A cold-start user", "unknown-user")
    history, where = ["eco-coffee-press"], {"aisle": "coffee", "price": {"lt": 20}}
    print_list(f"A user with the history {history[0]}, where {where}", None, where, history=history)

    anonymous = positives[positives["user_id"].isna() & positives["order_id"].isna()]
    latest = anonymous[anonymous.duplicated("session_id")].nlargest(1, "timestamp")
    session_id = latest["session_id"].item()
    items = positives[positives["session_id"] == session_id]["item_id"]
    title = f"The next click of the anonymous {session_id}, after {', '.join(items[-2:])}"
    print_list(title, session_id=session_id)
    basket = ["travel-camping-tent", "eco-coffee-press"]
    print_list(f"A cart with {' and '.join(basket)}", basket=basket)

    new_item = {"item_id": "new", "title": "Eco coffee filter", "aisle": "coffee", "style": "eco"}
    titles = model.with_items([new_item]).similar_items("new", k=3)["title"]
    print(f"\nA new item, {new_item['title']}, is similar to: {', '.join(titles)}.")

    if paths:
        write_table(paths[0], train.iterate_batches())
        write_table(paths[1], test.iterate_batches())
        write_table(paths[2], [{name: products[name].to_numpy() for name in products}])
        model.save(paths[3])
        print_line(f"Saved {', '.join(FILES)} in {out}.")


COMMANDS = {"demo": run_demo}
