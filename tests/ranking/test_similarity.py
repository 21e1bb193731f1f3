import numpy as np
import pytest

from recns.kernels.matrices import normalize_rows
from recns.kernels.ragged import RaggedArray


def test_vectors_only_similar_items_are_the_nearest_by_cosine(model):
    units = normalize_rows(model.state.pipeline.embeddings.items[model.state.catalogue])
    cosines = units @ units[7]
    actual = model.vectors_only().similar_items(model.item_ids[7], k=5)
    assert actual["item_id"].tolist() == list(model.item_ids[np.argsort(-cosines)[1:6]])
    np.testing.assert_allclose(actual["score"], np.sort(cosines)[-2:-7:-1], atol=1e-5)


@pytest.mark.parametrize("anchor", [7, 100])
def test_similarity_blends_behaviour_and_content_by_confidence(timed_model, anchor):
    pipeline, item_ids = timed_model.state.pipeline, timed_model.state.items.ids
    units, user_counts = normalize_rows(pipeline.embeddings.items), pipeline.popularity.user_counts
    edges, weights = pipeline.retrievers["neighbours"].graph
    is_outgoing, neighbor_cosines = edges.row_indices == anchor, np.zeros(len(units))
    neighbor_cosines[edges.values[is_outgoing]] = weights[is_outgoing, 1]
    confidence = user_counts / (user_counts + 10)
    behaviour = (units @ units[anchor] + np.sqrt(neighbor_cosines)) / 2 * (1 + confidence) / 2
    all_items = RaggedArray.from_lists([np.arange(len(units))])
    content = pipeline.content.compute_similarity(np.array([anchor], np.int32), all_items)
    weight = 0.1 + 0.75 * confidence[anchor]
    expected = np.delete(weight * behaviour + (1 - weight) * content, anchor)
    actual = timed_model.similar_items(item_ids.raw[anchor], k=5)
    np.testing.assert_allclose(actual["score"], np.sort(expected)[:-6:-1], atol=1e-5)
