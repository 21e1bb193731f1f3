import io
import os

import pandas as pd
import pytest
from helpers import QUICK, log_of, python, rows_of
from python_calamine import CalamineWorkbook

import recns

MARKUP_ID = "=1+1 [red]<b>\x1b[2J"


def test_commands_match_the_python_api_from_inspect_to_export(cli, files, tmp_path):
    summary = cli("inspect", files.train, "--json")
    assert summary.json == recns.inspect(files.train)
    assert "users 'user_id'; items 'item_id'; clicks 'clicked'" in summary.err
    assert "intermediate region" in cli("inspect", files.train).out

    assert "the last 20%" in cli("split", files.train, "--out", tmp_path).out
    train, test, path = tmp_path / "train.csv", tmp_path / "test.csv", tmp_path / "m.recns"
    assert rows_of(recns.read(test)) == rows_of(recns.read(files.train).split()[1])
    flags = "--preset", "paper", "--epochs", 6, "--batch-size", 999, "--set", "sampler.alpha=random"
    assert "for popularity" in cli("train", train, "--out", path, *flags).out
    model = recns.load(path)
    assert (model.settings.batch_size, model.settings.sampler.alpha) == (999, "random")
    assert cli("evaluate", path, test, "--metrics", "map@5,auc", "--json").json == model.evaluate(
        test, ["map@5", "auc"]
    )

    assert cli("update", path, test, "--json").json["clicks"] == summary.json["clicks"]
    cli("export", path, "--out", tmp_path / "vectors")
    assert len(list((tmp_path / "vectors").iterdir())) == 6


def test_user_selectors_give_equal_lists(cli, files, model, tmp_path):
    expected = model.recommend(["shopper-2", "nobody"], k=3)
    (tmp_path / "plain.txt").write_bytes(b"\xef\xbb\xbfshopper-2\r\n\r\nnobody \r\n")
    (tmp_path / "table.csv").write_text("name;User ID\nx;shopper-2\ny;nobody\ny;nobody\n")
    for selector in (
        ["--user", "shopper-2", "nobody"],
        ["--users", tmp_path / "plain.txt"],
        ["--users", tmp_path / "table.csv"],
    ):
        assert cli("recommend", files.model, *selector, "-k", 3, "--json").json == expected.to_dict(
            "records"
        )
    streamed = pd.read_csv(io.StringIO(cli("recommend", files.model, "--all-users").out))
    pd.testing.assert_frame_equal(streamed, model.recommend(model.user_ids), check_dtype=False)


def test_similar_rank_and_explain_match_the_python_api(cli, files, model, tmp_path):
    first, second = model.item_ids[:2]
    user = "--user", "shopper-1"
    for (command, *flags), expected in (
        (("similar", "--item", first), model.similar_items(first)),
        (("rank", *user, "--item", first, second), model.rank("shopper-1", [first, second])),
        (("explain", *user, "--item", first), model.explain("shopper-1", first)),
    ):
        assert cli(command, files.model, *flags, "--json").json == expected.to_dict("records")
        cli(command, files.model, *flags, "--out", tmp_path / "result.parquet")
        assert len(pd.read_parquet(tmp_path / "result.parquet")) == len(expected)


def test_an_empty_allow_file_allows_nothing(cli, files, tmp_path):
    (tmp_path / "stock.csv").write_text("item_id\n")
    flags = "--user", "shopper-1", "--allow-file", tmp_path / "stock.csv", "--json"
    assert cli("recommend", files.model, *flags).json == []


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("movies.dat", '01::"A", the film (1999)::Drama\n2::B::\n'),
        ("items.csv", 'price,Title,id\n3,"""A"", the film (1999)",01\n'),
    ],
)
def test_titles_are_read_at_training_or_inference(cli, tmp_path, name, text):
    (tmp_path / name).write_text(text)
    (tmp_path / "log.csv").write_text("user,item\nu,01\nv,2\n")
    train = "train", tmp_path / "log.csv", "--epochs", 1
    cli(*train, "--out", tmp_path / "plain")
    cli(*train, "--out", tmp_path / "titled", "--items", tmp_path / name)
    for model in ([tmp_path / "plain", "--items", tmp_path / name], [tmp_path / "titled"]):
        assert '"A", the film (1999)' in cli("recommend", *model, "--user", "v").out


def test_ids_and_titles_are_escaped(cli, tmp_path):
    model = recns.fit(log_of(("u", MARKUP_ID), (2**53 + 1, "b")), **QUICK).with_titles(
        {MARKUP_ID: "=cmd()"}
    )
    model.save(tmp_path / "m")
    arguments = "recommend", tmp_path / "m", "--user", 2**53 + 1
    assert r"=1+1 [red]<b>\x1b[2J" in cli(*arguments).out
    assert "\x1b" not in cli("inspect", MARKUP_ID, status=2).err

    assert "would run as a formula" in cli(*arguments, "--out", tmp_path / "r.csv", status=2).err
    cli(*arguments, "--out", tmp_path / "r.xlsx")
    cells = CalamineWorkbook.from_path(tmp_path / "r.xlsx").get_sheet_by_index(0).to_python()[1]
    assert (cells[0], cells[1][:13], cells[2], cells[4]) == (
        "9007199254740993",
        MARKUP_ID[:13],
        "=cmd()",
        1,
    )


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train missing.csv --out m", "no file missing.csv"),
        ("train train.csv --out nowhere/m", "does not exist"),
        ("train train.csv --out .", "is a folder"),
        ("train train.csv --out train.csv", "also an input"),
        ("train train.csv --out link.csv", "also an input"),
        ("train *.csv --out train.csv", "also an input"),
        ("train train.csv --valid test.csv --out test.csv", "also an input"),
        ("train train.csv --out m --set sampler.alfa=1", "no setting 'sampler.alfa'"),
        ("train train.csv --out m --set threads=1", "no setting 'threads'"),
        ("train train.csv --out m --set l2", "NAME=VALUE"),
        ("train train.csv --out m --valid 1.5", "between 0 and 1"),
        ("train train.csv --out m --config train.csv", "Cannot read the settings"),
        ("train train.csv --out m --encoding klingon", "no encoding 'klingon'"),
        ("split train.csv --out .", "also an input"),
        ("split train.csv --out test.csv", "Cannot create the folder"),
        ("evaluate train.csv test.csv", "not a recns model"),
        ("recommend shop.recns", "Pass one of"),
        ("recommend shop.recns --user a -k 0", "k must be"),
        ("recommend shop.recns --all-users --out r.pdf", "End it in"),
        ("recommend shop.recns --users test.csv --out test.csv", "also an input"),
        ("update shop.recns test.csv --out test.csv", "also an input"),
        ("compare train.csv --sampler dns", "--samplers"),
        ("compare train.csv --out train.csv", "also an input"),
        ("tune train.csv --out m --valid none", "needs validation"),
    ],
)
def test_invalid_arguments_print_an_error_and_change_no_file(
    cli, files, tmp_path, monkeypatch, line, message
):
    monkeypatch.chdir(tmp_path)
    for file in vars(files).values():
        (tmp_path / file.name).write_bytes(file.read_bytes())
    (tmp_path / "link.csv").symlink_to("train.csv")
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    result = cli(*line.split(), status=2)
    assert message in result.err.splitlines()[-1]
    assert not result.out
    assert {file: file.read_bytes() for file in tmp_path.glob("[!.]*")} == before


@pytest.mark.parametrize(
    ("arguments", "absent"),
    [("--help", "numpy"), ("recommend {} --user shopper-1", "torch pandas duckdb")],
)
def test_quick_commands_skip_slow_imports(files, arguments, absent):
    code = "import atexit, sys; atexit.register(lambda: print(*sys.modules)); import recns.__main__"
    modules = set(python(code, *arguments.format(files.model).split()).splitlines()[-1].split())
    assert "typer" in modules
    assert not modules & set(absent.split())


@pytest.mark.slow
def test_demo_reports_the_scores_of_the_saved_model(cli, tmp_path):
    out = cli("demo", "--out", tmp_path).out
    assert "simulated" in out
    assert "The model beats the best baseline" in out
    assert all(reason in out for reason in ("chosen about every", "rising this week", "similar to"))
    assert "often viewed after" in out.partition("The next click of")[2].partition("A cart")[0]
    assert "often bought with" in out.partition("A cart with")[2]
    printed = next(line for line in out.splitlines() if line.startswith("recall@10")).split()[1]
    saved = recns.load(tmp_path / "shop.recns").evaluate(tmp_path / "test.csv", "recall@10")
    assert saved["recall@10"] == pytest.approx(float(printed), abs=1e-4)


def test_an_id_outside_the_terminal_encoding_is_escaped(files):
    arguments = "recommend", files.model, "--user", "用户"
    out = python(
        "import recns.__main__", *arguments, env=os.environ | {"PYTHONIOENCODING": "ascii"}
    )
    assert r"\u7528\u6237" in out


def test_a_model_may_be_rewritten_inside_its_log_directory(cli, shop, tmp_path):
    shop[0].to_frame().to_parquet(tmp_path / "part.parquet")
    for epochs in (1, 2):
        cli("train", tmp_path, "--out", tmp_path / "m", "--valid", "none", "--epochs", epochs)
    assert recns.load(tmp_path / "m").settings.epochs == 2
    assert (
        "also an input" in cli("train", tmp_path, "--out", tmp_path / "part.parquet", status=2).err
    )
