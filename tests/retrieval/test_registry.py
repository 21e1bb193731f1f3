"""A new learned retriever needs one class and one registry entry."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pytest
import torch
from servers import serve_in_process

import recns
from recns.kernels import Floats
from recns.kernels.top_k import select_first_k
from recns.retrieval.base import Explanation, Retriever
from recns.retrieval.registry import RETRIEVERS

FIT_OPTIONS = {"search": [], "l2": 0.01, "epochs": 2, "steps": 2, "valid": None}
pytestmark = pytest.mark.usefixtures("few_ranker_steps")


@dataclass(frozen=True, eq=False)
class BiasRetriever(Retriever):
    """Learns each item's log-probability by gradient descent."""

    feature_groups: ClassVar = {"all": ("bias",)}
    is_learned = True

    bias: Floats

    @classmethod
    def fit(cls, data, context):
        start = context.previous.get("bias", np.zeros(len(data.items), "f"))
        bias = torch.tensor(start, requires_grad=True)
        optimizer, items = torch.optim.SGD([bias], 20), data.events.items[data.events.clicked]
        for _ in range(20):
            optimizer.zero_grad()
            (-bias.log_softmax(0)[items].mean()).backward()
            optimizer.step()
        fit_count = context.previous.get("fit_count", np.zeros(1, "f")) + 1
        return cls(
            bias.detach().numpy(),
            parameters={"bias": bias.detach().numpy(), "fit_count": fit_count},
        )

    def retrieve_candidates(self, query, encoding):
        return [
            select_first_k(np.argsort(-self.bias).astype("i4"), query.get_candidate_filter(0.2))
        ]

    def compute_features(self, query, encoding, items):
        return {"bias": self.bias.take(items.values, mode="clip")}

    def explain(self, query, encoding, score):
        yield Explanation("its learned bias", score.total)

    def is_valid(self, user_count, item_count):
        return self.bias.ndim == 1 and 0 < len(self.bias) <= item_count


def test_a_new_retriever_is_trained_saved_loaded_and_served(timed_split, tmp_path, monkeypatch):
    monkeypatch.setitem(RETRIEVERS, "bias", BiasRetriever)
    trained = recns.fit(timed_split[0], **FIT_OPTIONS)
    pipeline = trained.state.pipeline
    assert np.corrcoef(pipeline.retrievers["bias"].bias, pipeline.popularity.counts)[0, 1] > 0.8
    assert "bias.bias" in pipeline.heads.default.feature_names

    trained.save(tmp_path / "model")
    loaded = recns.load(tmp_path / "model")
    models = loaded, loaded.update(timed_split[1], epochs=1)
    before, after = (
        model.state.pipeline.retrievers["bias"].parameters["fit_count"] for model in models
    )
    assert 1 < before == after - 1

    expected = trained.recommend(user := trained.user_ids[0])
    with serve_in_process(tmp_path / "model") as client:
        rows = client.get(f"/recommend?user_id={user}").json()
        body = {"user_id": user, "item_id": rows[0]["item_id"], "k": 999}
        reasons = [row["reason"] for row in client.post("/explain", json=body).json()]
    assert [row["score"] for row in rows] == pytest.approx(expected["score"].tolist())
    assert "its learned bias" in reasons


@pytest.mark.parametrize("name", ["vectors", "sequences", "neighbours", "repeats"])
def test_retriever_in_without_is_never_called(name, monkeypatch, tmp_path):
    for method in ("retrieve_candidates", "compute_features"):
        monkeypatch.setattr(RETRIEVERS[name], method, None)
    without = [name, *["shown neighbours"] * (name == "neighbours")]
    events = recns.simulate_shop(shoppers=60, visits=6)
    recns.fit(events, without=without, **FIT_OPTIONS).save(tmp_path / "model")
    model = recns.load(tmp_path / "model")
    assert len(model.recommend("shopper-1")) == len(model.similar_items(model.item_ids[0])) == 10


@pytest.mark.parametrize("name", ["trending", "neighbors"])
def test_a_wrong_name_in_without_is_rejected(name, shop):
    with pytest.raises(recns.RecnsError, match=f"'{name}' cannot be left out"):
        recns.fit(shop[0], without=[name])
