"""Exact top-k search on a GPU, for validation and evaluation."""

from collections.abc import Callable
from functools import partial
from threading import Lock

import numpy as np
import torch

from recns.kernels import Floats, Ints
from recns.kernels.ragged import RaggedArray
from recns.kernels.top_k import TopKFilter, select_top_k
from recns.kernels.vector_index import VectorIndex
from recns.nn.hardware.devices import CPU, to_device

MAX_DEVICE_SCORES = 1 << 27
"""The maximum number of scores in GPU memory at one time."""


def get_index_factory(device: torch.device) -> Callable[[Floats], VectorIndex]:
    return VectorIndex if device == CPU else partial(DeviceVectorIndex, device)


class DeviceVectorIndex(VectorIndex):
    """`VectorIndex.search` in torch. Ties at rank k are broken arbitrarily."""

    def __init__(self, device: torch.device, vectors: Floats) -> None:
        super().__init__(vectors)
        self.device, self.lock, self.tensor = device, Lock(), to_device(self.vectors, device)

    def search(self, queries: Floats, top_k_filter: TopKFilter) -> Ints:
        item_count, upload = len(self.vectors), partial(to_device, device=self.device)
        k, results = min(top_k_filter.k, item_count), []
        is_disallowed = upload(~top_k_filter.allowed_items[:item_count])
        batch_count = len(queries) * item_count // MAX_DEVICE_SCORES + 1
        for batch in np.array_split(np.arange(len(queries)), batch_count):
            excluded = top_k_filter.excluded_items.take(batch)[0]
            excluded = excluded.filter(excluded.values < item_count)
            with self.lock:
                batch_scores = upload(queries[batch]) @ self.tensor.T
                batch_scores[upload(excluded.row_indices), upload(excluded.values)] = -torch.inf
                top_k = batch_scores.masked_fill(is_disallowed, -torch.inf).topk(k)
                results.append([tensor.cpu().numpy() for tensor in top_k])
        scores, items = (np.concatenate(arrays).ravel() for arrays in zip(*results, strict=True))
        has_query = queries.any(axis=1).repeat(k)
        candidates = RaggedArray.from_lengths(np.full(len(queries), k), items).filter(has_query)
        return select_top_k(candidates, scores[has_query], top_k_filter)
