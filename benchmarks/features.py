"""Every feature through Python, the command and HTTP, on simulated logs. Linux only.

A scale of 1 is Gowalla's size. A command's time is that of its whole process. Python calls share
one process for each scale, and requests one server, so their peaks include what it already holds.
"""

import argparse
import http.client
import json
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

from common import CommandError, get_peak_memory, measure_seconds, print_row, run_recns, run_server

SAMPLE_USER_COUNT = 10_000
"""Lists and scores cost users x items, so they are timed for this many users at every scale."""
USER, ITEM, HISTORY = 7, 7, list(range(10, 40))
REQUESTS = {
    "recommend": ("recommend", {"user_id": USER}, ("--user", USER)),
    "history": ("recommend", {"history": HISTORY}, ("--history", *HISTORY)),
    "similar": ("similar", {"item_id": ITEM}, ("--item", ITEM)),
    "rank": ("rank", {"user_id": USER, "items": HISTORY}, ("--user", USER, "--item", *HISTORY)),
    "explain": ("explain", {"user_id": USER, "item_id": ITEM}, ("--user", USER, "--item", ITEM)),
}
SAMPLERS = "recns uniform popularity exposure dns mixgcf ahns mcns".split()
ENCODERS = "mf ngcf graphsage pinsage".split()
COMPONENTS = {name: {"sampler": name} for name in SAMPLERS} | {
    name: {"encoder": name} for name in ENCODERS
}
FEATURES = [
    *"read inspect split".split(),
    *COMPONENTS,
    *"train save load evaluate lists".split(),
    *REQUESTS,
    *"update export compare serve".split(),
]


def write_inputs(scale, directory):
    """Write the log, and from another draw of it a test file and some new rows."""
    from simulated import simulate_events

    rows = simulate_events(scale)
    rows.to_csv(directory / "log.csv", index=False)
    new_rows = rows.sample(len(rows) // 100, random_state=0).assign(
        item_id=lambda sample: sample["item_id"] // 2
    )
    new_rows.to_csv(directory / "new.csv", index=False)
    test_rows = new_rows[new_rows["clicked"]].drop_duplicates("user_id")[:SAMPLE_USER_COUNT]
    test_rows.to_csv(directory / "test.csv", index=False)
    rows["user_id"].drop_duplicates()[:SAMPLE_USER_COUNT].to_csv(
        directory / "users.csv", index=False
    )


def measure_python(directory, selected):
    """Reading and training always run, as the other features need their results."""
    import pandas as pd

    import recns

    measurements: dict[str, tuple | str] = {}

    def measure_feature(name, function, repeats=1):
        if name not in selected | {"read", "train", "save", "load"}:
            return None
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak RSS
        results = []
        try:
            measurements[name] = (
                measure_seconds(lambda: results.append(function()), repeats),
                get_peak_memory("self"),
            )
        except recns.RecnsError as error:
            measurements[name] = str(error)
        return results[-1] if results else None

    fit = partial(recns.fit, epochs=1, progress=False)
    fit(recns.simulate_shop(100), search=[]).recommend(history=["eco-coffee-press"])  # imports
    events = measure_feature("read", lambda: recns.read(directory / "log.csv"))
    measure_feature("inspect", lambda: recns.inspect(events))
    measure_feature("split", events.split)
    for name, component in COMPONENTS.items():
        measure_feature(name, partial(fit, events, valid=None, second_stage=False, **component))
    measure_feature(
        "compare",
        lambda: recns.compare(
            events, samplers=["recns", "uniform"], seeds=1, epochs=1, search=[], progress=False
        ),
    )
    model = measure_feature("train", lambda: fit(events, search=[]))
    measure_feature("save", partial(model.save, directory / "model"))
    events = model = None
    model = measure_feature("load", lambda: recns.load(directory / "model"))
    users = pd.read_csv(directory / "users.csv")["user_id"]
    measure_feature("evaluate", lambda: model.evaluate(directory / "test.csv"))
    measure_feature("lists", lambda: model.recommend(users))
    measure_feature("recommend", lambda: model.recommend(USER), 21)
    measure_feature("history", lambda: model.recommend(history=HISTORY), 21)
    measure_feature("similar", lambda: model.similar_items(ITEM), 21)
    measure_feature("rank", lambda: model.rank(USER, HISTORY), 21)
    measure_feature("explain", lambda: model.explain(USER, ITEM), 21)
    measure_feature("export", lambda: model.export(directory / "exported"))
    measure_feature("update", lambda: model.update(directory / "new.csv", epochs=1, progress=False))
    return measurements


def measure_commands(directory, selected):
    events, model, output = (
        directory / "log.csv",
        directory / "model",
        ("--out", directory / "other"),
    )
    train, no_search_flags = ("train", events, *output, "--epochs", 1), ("--set", "search=[]")
    commands = {
        "inspect": ("inspect", events),
        "split": ("split", events, "--out", directory / "parts"),
        **{
            name: (
                *train,
                "--valid",
                "none",
                "--set=second_stage=false",
                *(f"--{key}={name}" for key in component),
            )
            for name, component in COMPONENTS.items()
        },
        "train": (*train, *no_search_flags),
        "evaluate": ("evaluate", model, directory / "test.csv"),
        "lists": (
            "recommend",
            model,
            "--users",
            directory / "users.csv",
            "--out",
            directory / "lists.csv",
        ),
        **{name: (subcommand, model, *flags) for name, (subcommand, _, flags) in REQUESTS.items()},
        "update": ("update", model, directory / "new.csv", *output, "--epochs", 1),
        "export": ("export", model, "--out", directory / "exported"),
        "compare": (
            *("compare", events, "--samplers", "recns,uniform", "--seeds", 1, "--epochs", 1),
            *(*no_search_flags, "--out", directory / "report.html"),
        ),
    }
    measurements = {}
    for name in filter(selected.__contains__, commands):
        try:
            measurements[name] = run_recns(*commands[name])[1:]
        except CommandError as error:
            measurements[name] = str(error)
    return measurements


def measure_http(directory, selected):
    def send_request(subcommand, body):
        connection.request(
            "POST", f"/{subcommand}", json.dumps(body), {"content-type": "application/json"}
        )
        response = connection.getresponse()
        if not json.load(response) or response.status != 200:
            raise SystemExit(f"/{subcommand} answered {response.status}.")

    with run_server(directory / "model") as (server, port, start):
        connection = http.client.HTTPConnection("127.0.0.1", port)
        measurements = {"serve": (start, get_peak_memory(server.pid))}
        for name, (subcommand, body, _) in REQUESTS.items():
            if name in selected:
                measurements[name] = (
                    measure_seconds(partial(send_request, subcommand, body), 21),
                    get_peak_memory(server.pid),
                )
    return measurements


def format_cell(result):
    if result is None or isinstance(result, str):
        return "" if result is None else "refused" if "GB of memory" in result else result
    elapsed, peak = result
    return f"{f'{elapsed:.3g} s' if elapsed >= 0.1 else f'{elapsed * 1e3:.2g} ms'}, {peak:.1f} GB"


def run_in_subprocess(function, *parse_arguments):
    with ProcessPoolExecutor(1, get_context("spawn")) as executor:
        return executor.submit(function, *parse_arguments).result()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scales", type=float, nargs="+", default=[1, 10, 50])
    parser.add_argument("--skip", nargs="+", default=[], choices=FEATURES, metavar="FEATURE")
    parser.add_argument(
        "--skip-commands", nargs="+", default=[], choices=FEATURES, metavar="FEATURE"
    )
    args = parser.parse_args()
    selected = set(FEATURES) - set(args.skip)
    print_row("scale", "feature", "Python", "command", "HTTP")
    for scale in args.scales:
        with tempfile.TemporaryDirectory() as name:
            run_in_subprocess(write_inputs, scale, directory := Path(name))
            columns = (
                run_in_subprocess(measure_python, directory, selected),
                measure_commands(directory, selected - set(args.skip_commands)),
                measure_http(directory, selected),
            )
        for feature in filter(selected.__contains__, FEATURES):
            print_row(scale, feature, *(format_cell(column.get(feature)) for column in columns))
