"""Model files, exports and checkpoints: round trips, corruption and interrupted writes."""

import os
import shutil
import signal
import subprocess
import time

import faiss
import numpy as np
import pandas as pd
import pytest
from helpers import QUICK, command, log_of, python
from safetensors.numpy import save_file

import recns
from recns.io import archive

AMBIGUOUS_IDS = ["007", "7", "NA", "1e3", "用户", "9007199254740993"]


def test_model_file_loads_without_torch_or_pickle(model, files, tmp_path):
    shutil.copy(files.model, tmp_path / "moved")
    code = """
import pickle, sys
from unittest import mock
sys.modules["torch"] = None
from recns import load
with mock.patch.multiple(pickle, load=None, loads=None):
    model = load("moved")
item = model.item_ids[0]
model.similar_items(item), model.explain("shopper-1", item), model.export("out")
print(model.recommend(model.user_ids).to_csv(), model.recommend(history=[item]).to_csv())
"""
    expected = (
        model.recommend(model.user_ids).to_csv(),
        model.recommend(history=[model.item_ids[0]]).to_csv(),
    )
    assert python(code, cwd=tmp_path) == " ".join(expected) + "\n"
    assert recns.load(files.model).settings == model.settings


def test_ambiguous_ids_stay_distinct(tmp_path, cli):
    rows = [f"{name},{name}" for name in AMBIGUOUS_IDS]
    (tmp_path / "log.csv").write_text("\n".join(["user_id,item_id", *rows]), encoding="utf-8")
    cli("train", tmp_path / "log.csv", "--out", tmp_path / "m", "--epochs", 1)
    for name, read in (
        ("r.csv", lambda path: pd.read_csv(path, dtype=str, keep_default_na=False)),
        ("r.parquet", pd.read_parquet),
    ):
        cli("recommend", tmp_path / "m", "--all-users", "--out", tmp_path / name)
        pairs = read(tmp_path / name)[["user_id", "item_id"]].values.tolist()
        assert sorted(pairs) == sorted(
            [user, item] for user in AMBIGUOUS_IDS for item in AMBIGUOUS_IDS if user != item
        )


def test_integer_id_equals_its_string(tmp_path, cli):
    pairs = [(1, 10), (2**53 + 1, 20), (3, 10), (3, 30)]
    integer_model, string_model = (
        recns.fit(log_of(*[tuple(map(id_type, pair)) for pair in pairs]), **QUICK)
        for id_type in (int, str)
    )
    integer_model.save(tmp_path / "m")
    expected = integer_model.recommend(2**53 + 1)
    assert cli("recommend", tmp_path / "m", "--user", 2**53 + 1, "--json").json == expected.to_dict(
        "records"
    )
    assert string_model.recommend(2**53 + 1)["item_id"].tolist() == [
        str(item) for item in expected["item_id"]
    ]
    (tmp_path / "test.csv").write_text("user_id,item_id\n1,20\n")
    assert (
        integer_model.evaluate(tmp_path / "test.csv")["recall@20"]
        == string_model.evaluate(log_of((1, 20)))["recall@20"]
        == 1
    )


def test_exported_vectors_give_the_same_lists_in_faiss(model, tmp_path):
    model.export(tmp_path)
    items, users = (pd.read_parquet(tmp_path / f"{side}s.parquet") for side in ("item", "user"))
    np.testing.assert_array_equal(np.stack(items["vector"]), np.load(tmp_path / "item_vectors.npy"))
    assert users["user_id"].tolist() == np.load(tmp_path / "user_ids.npy").tolist()
    index = faiss.IndexFlatIP(64)
    index.add(np.load(tmp_path / "item_vectors.npy"))
    scores, indices = index.search(np.load(tmp_path / "user_vectors.npy")[:9], 5)
    expected = model.vectors_only().recommend(users["user_id"][:9], k=5, exclude="nothing")
    assert items["item_id"][indices.ravel()].tolist() == expected["item_id"].tolist()
    np.testing.assert_allclose(scores.ravel(), expected["score"], rtol=1e-4)


def test_a_replaced_file_keeps_its_permissions(model, tmp_path):
    (tmp_path / "m").touch()
    (tmp_path / "m").chmod(0o640)
    model.save(tmp_path / "m")
    assert (tmp_path / "m").stat().st_mode & 0o777 == 0o640


def flip_bit(data, offset):
    return data[:offset] + bytes([data[offset] ^ 1]) + data[offset:][1:]


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda data: b"",
        lambda data: data[:-1],
        lambda data: data[:100],
        lambda data: b"user_id,item_id\n",
        *(lambda data, offset=offset: flip_bit(data, offset) for offset in (3, 60, 50_000, -1)),
    ],
)
def test_corrupt_file_is_rejected(files, tmp_path, corrupt):
    (tmp_path / "m").write_bytes(corrupt(files.model.read_bytes()))
    with pytest.raises(recns.RecnsError, match="cut off, damaged or not a recns model"):
        recns.load(tmp_path / "m")


def test_foreign_file_and_newer_format_are_rejected(model, tmp_path, monkeypatch):
    save_file({"weights": np.ones(3)}, tmp_path / "foreign")
    with pytest.raises(recns.RecnsError, match="not a recns model"):
        recns.load(tmp_path / "foreign")
    with monkeypatch.context() as patched:
        patched.setattr(archive, "FORMAT", 99)
        model.save(tmp_path / "newer")
    with pytest.raises(recns.RecnsError, match=r"format 99.*Upgrade"):
        recns.load(tmp_path / "newer")


def test_every_array_is_validated_despite_a_correct_checksum(timed_model, tmp_path):
    timed_model.save(path := tmp_path / "m")
    document, arrays, _ = archive.read_archive(path, "model")
    accepted = []
    for name, array in arrays.items():
        is_hash = name.endswith("/keys")  # any value is valid
        if name.startswith("items/") or is_hash or array.dtype == np.uint8 or not array.size:
            continue
        values = (np.iinfo(array.dtype).max, -9) if array.dtype.kind == "i" else (np.nan, np.inf)
        corrupted = {str(value): array.copy() for value in values}
        for value in values:
            corrupted[str(value)].flat[-1] = value
        # These may have fewer rows than there are items, since items are added without them.
        if not name.startswith(("parameters", "retrievers/repeats")):
            corrupted["truncated"] = array[:-1]
        for description, changed in corrupted.items():
            archive.write_archive(path, "model", document, arrays | {name: changed})
            try:
                recns.load(path)
                accepted.append((name, description))
            except recns.RecnsError as error:
                if "damaged" not in str(error):
                    raise
    assert accepted == []


@pytest.mark.parametrize("handler", ["SIG_IGN", "SIG_DFL"])
@pytest.mark.slow
def test_failed_or_killed_write_keeps_the_previous_file(files, tmp_path, handler):
    """A limit on file size makes a write fail halfway, or kills the writer there."""
    code = f"""
import resource, signal, sys
from recns.cli import main
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
import recns
model = recns.load(sys.argv[1])
model.recommend("shopper-1")
signal.signal(signal.SIGXFSZ, signal.{handler})
resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))
for name in sys.argv[2:]:
    try:
        if name == "m":
            model.save(name)
        main(["recommend", sys.argv[1], "--all-users", "--out", name])
    except (recns.RecnsError, SystemExit) as error:
        print(error)
"""
    names = "m", "r.csv", "r.parquet", "r.xlsx"
    for name in names:
        (tmp_path / name).write_text("earlier")
    result = subprocess.run(
        [command()[0], "-c", code, files.model, *names],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert [(tmp_path / name).read_text() for name in names] == ["earlier"] * 4
    if handler == "SIG_IGN":
        assert (result.stdout + result.stderr).count("Could not write") == 4
        assert "Traceback" not in result.stderr
        assert {path.name for path in tmp_path.iterdir()} - {".m.lock"} == set(names)
    else:
        assert result.returncode == -signal.SIGXFSZ


@pytest.mark.slow
def test_a_killed_run_resumes_to_the_same_file(files, tmp_path, cli):
    """Each process also has another hash seed."""
    arguments = ["train", files.train, "--set", "search=['l2']", "--epochs", 24, "--out"]
    cli(*arguments, tmp_path / "whole")
    checkpoint_directory = tmp_path / "broken.checkpoint"

    def get_file_versions():
        return {(file.name, file.stat().st_mtime_ns) for file in checkpoint_directory.glob("[!.]*")}

    for attempt, (signal_number, write_count) in enumerate(
        [(signal.SIGKILL, 1), (signal.SIGINT, 2), (signal.SIGKILL, 3)]
    ):
        versions, environment = get_file_versions(), os.environ | {"PYTHONHASHSEED": str(attempt)}
        target_count = len(versions) + write_count
        with subprocess.Popen(
            command(*arguments, tmp_path / "broken", "--resume"),
            stderr=subprocess.PIPE,
            text=True,
            env=environment,
        ) as process:
            while len(versions := versions | get_file_versions()) < target_count:
                assert process.poll() is None
                time.sleep(0.002)
            process.send_signal(signal_number)
            messages = process.stderr.read()
        assert ("Resuming" in messages) == (attempt > 0)
        assert (process.returncode, "with --resume" in messages) == (
            (130, True) if signal_number == signal.SIGINT else (-9, False)
        )
        assert not (tmp_path / "broken").exists()

    for other in (["--seed", 1], ["--time-col", "none"]):
        assert (
            "other data or settings"
            in cli(*arguments, tmp_path / "broken", "--resume", *other, status=2).err
        )
    assert "Resuming" in cli(*arguments, tmp_path / "broken", "--resume").err
    assert (tmp_path / "broken").read_bytes() == (tmp_path / "whole").read_bytes()
    assert not checkpoint_directory.exists()
