"""Model files of formats 1 and 2 load completely, and score as in the release that wrote them."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import log_of

import recns
from recns.io import archive
from recns.kernels.ragged import RaggedArray

FORMATS = Path(__file__).parents[1] / "formats"
FORMAT_2_NAMES = ["2-timed", "2-ordered", "2-vectors", "2-legacy"]
FORMAT_1_NAMES = ["1", "1-timed", "1-paper"]


def load_original_and_resaved(name, directory):
    model = recns.load(FORMATS / f"{name}.model")
    model.save(directory / "saved")
    return model, recns.load(directory / "saved")


@pytest.mark.parametrize("name", FORMAT_1_NAMES)
def test_format_1_gives_the_same_scores(name, tmp_path):
    recorded = pd.read_csv(FORMATS / f"{name}.csv", keep_default_na=False)
    expected = recorded.query("source == 'model'").reset_index(drop=True)
    for model in load_original_and_resaved(name, tmp_path):
        actual = model.recommend(expected["user_id"].unique(), k=expected["rank"].max())
        pd.testing.assert_frame_equal(actual, expected, check_dtype=False, atol=1e-4)


@pytest.mark.parametrize("name", FORMAT_1_NAMES)
def test_format_1_loses_no_data(name, tmp_path):
    document, arrays, _ = archive.read_archive(FORMATS / f"{name}.model", "model")
    for model in load_original_and_resaved(name, tmp_path):
        events, embeddings = model.state.events, model.state.pipeline.embeddings
        assert events.user_ids.strings.tolist() == document["users"]["ids"]
        assert set(document["items"]["ids"]) <= set(events.item_ids.strings)
        for prefix, outcome in (("clicks", 1), ("exposures", 0)):
            edges = RaggedArray(arrays[f"{prefix}/starts"], arrays[f"{prefix}/targets"])
            selected = events.select(events.outcomes == outcome)
            expected_pairs = set(zip(edges.row_indices, edges.values, strict=True))
            assert set(zip(selected.users, selected.items, strict=True)) == expected_pairs
        titles = dict(zip(events.item_ids.strings, model.state.items.titles, strict=True))
        assert {item: titles[item] for item in document["titles"]} == document["titles"]
        item_embeddings = embeddings.items[model.state.has_embedding]
        np.testing.assert_array_equal(item_embeddings, arrays["item_vectors"])
        is_active = np.diff(arrays["clicks/starts"]) > 0
        np.testing.assert_array_equal(
            embeddings.users[is_active], arrays["user_vectors"][is_active]
        )
        assert model.summary.validation.trials


@pytest.mark.parametrize("name", ["1-timed", "1-paper"])
def test_format_1_gives_the_same_recall(name):
    model = recns.load(FORMATS / f"{name}.model")
    expected = json.loads((FORMATS / "1.recall.json").read_text())[name]
    actual = model.evaluate(FORMATS / f"{name}.test.csv", exclude="clicked")["recall@20"]
    assert actual == pytest.approx(expected, rel=0.02)


@pytest.mark.usefixtures("few_ranker_steps")
@pytest.mark.parametrize("name", FORMAT_1_NAMES)
def test_format_1_update_replaces_the_legacy_retriever(name, tmp_path):
    model = load_original_and_resaved(name, tmp_path)[1]
    updated = model.update(log_of((999, 9999)), epochs=1)
    assert len(updated.user_ids) == len(model.user_ids) + 1
    assert "legacy" not in updated.state.pipeline.retrievers


@pytest.mark.parametrize("name", FORMAT_2_NAMES)
def test_format_2_gives_the_same_results(name, tmp_path):
    recorded = json.loads((FORMATS / f"{name}.json").read_text())
    for model in load_original_and_resaved(name, tmp_path):
        sizes = len(model.state.events), len(model.user_ids), len(model.item_ids)
        assert sizes == (recorded["rows"], recorded["users"], recorded["items"])
        for call in recorded["calls"]:
            expected = pd.DataFrame(call["expected"], dtype=object)
            actual = getattr(model, call["method"])(**call["arguments"])
            assert actual["item_id"].tolist() == expected["item_id"].tolist()
            if name == "2-legacy":  # 1-timed as 0.3.0 saved it, and scored it up to 0.004 off
                original = recns.load(FORMATS / "1-timed.model")
                expected = getattr(original, call["method"])(**call["arguments"])
            for column in {"score", "contribution"} & set(expected):
                np.testing.assert_allclose(
                    actual[column], expected[column].astype(float), atol=1e-3
                )


@pytest.mark.parametrize("name", FORMAT_2_NAMES)
def test_format_2_loses_no_array(name, tmp_path):
    recns.load(FORMATS / f"{name}.model").save(tmp_path / "saved")
    old, new = (
        archive.read_archive(path, "model")
        for path in (FORMATS / f"{name}.model", tmp_path / "saved")
    )
    contents = {array.tobytes() for array in new.arrays.values()}
    lost = {key for key, array in old.arrays.items() if array.tobytes() not in contents}
    assert lost <= {"sources/trending/fewest", "rankers/0/centre", "rankers/0/weights"}
    assert new.document["tombstones"] == old.document["forgotten"]
    assert new.document["summary"] == old.document["summary"] | {"requests": {}}


@pytest.mark.parametrize("name", FORMAT_2_NAMES)
@pytest.mark.usefixtures("few_ranker_steps")
def test_format_2_can_be_updated(name):
    model = recns.load(FORMATS / f"{name}.model")
    rows = pd.DataFrame({"user_id": "new user", "item_id": model.item_ids[:2]})
    assert "new user" in model.update(rows, epochs=1).user_ids


def test_an_undeclared_feature_is_rejected(tmp_path):
    recns.load(FORMATS / "2-timed.model").save(tmp_path / "model")
    document, arrays, _ = archive.read_archive(tmp_path / "model", "model")
    document["features"][0][0] = "trending.renamed"
    archive.write_archive(tmp_path / "model", "model", document, arrays)
    with pytest.raises(recns.RecnsError, match="damaged"):
        recns.load(tmp_path / "model")
