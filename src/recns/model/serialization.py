"""The model file, which docs/architecture.md describes.

Kernels check no bounds, so everything that they will read is checked here, once.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from recns.config.reading import ReadOptions
from recns.config.settings import Settings
from recns.config.summary import Summary
from recns.data.events import COLUMN_DTYPES, POSITIVE, RETURN, VOCABULARIES, Events
from recns.data.ids import UNKNOWN, Vocabulary
from recns.data.item_columns import decode_strings, encode_strings
from recns.data.item_table import ItemTable
from recns.data.timeline import Timeline
from recns.errors import RecnsError
from recns.io import PathLike, archive
from recns.io.archive import Arrays, add_prefix, strip_prefix
from recns.kernels.simd import LANES
from recns.model.migration_v1 import migrate_format_1
from recns.model.migration_v2 import migrate_format_2
from recns.model.provenance import Provenance
from recns.model.state import ModelState
from recns.ranking.pipeline import Pipeline
from recns.ranking.ranker import Ranker, RankerHeads, RequestHead
from recns.retrieval.registry import RETRIEVERS, is_declared

ID_FIELDS = [field for field in VOCABULARIES.values() if field != "item_ids"]
RANKER_ARRAYS = "center", "weights", "head"


def save_model(state: ModelState, path: PathLike, then: Callable[[], None] = lambda: None) -> None:
    """`then` is called once the new file is complete, and before it replaces the old one."""
    events, pipeline, arrays = state.events, state.pipeline, Arrays()
    if not pipeline.embeddings.parameters:
        raise RecnsError("This model was loaded for inference only, and cannot be saved.")
    for name, retriever in pipeline.retrievers.items():
        arrays |= add_prefix(retriever.to_arrays(), f"retrievers/{name}/")
        arrays |= add_prefix(retriever.parameters, f"parameters/{name}/")
    named = pipeline.heads._asdict() | add_prefix(pipeline.baselines, "baseline ")
    for name, head in pipeline.request_heads.items():
        named |= {f"request {name}": head.ranker} | add_prefix(head.baselines, f"{name} baseline ")
    rankers = list(dict.fromkeys(named.values()))
    for index, ranker in enumerate(rankers):
        arrays |= {f"rankers/{index}/{name}": getattr(ranker, name) for name in RANKER_ARRAYS}
    if not _are_finite(arrays):
        raise RecnsError("The model holds NaN or infinity, and was not saved. Train it again.")
    for name, column in events.columns.items():
        arrays[f"events/{name}"] = column.astype(COLUMN_DTYPES[name], copy=False)
    arrays |= {field: encode_strings(getattr(events, field).strings) for field in ID_FIELDS}
    (item_document, item_arrays), options = state.items.to_arrays(), events.read_options
    document = {
        "settings": state.settings.model_dump(mode="json"),
        "summary": state.summary.model_dump(mode="json"),
        "read_options": options and options.model_dump(mode="json", exclude_none=True),
        "timeline": state.timeline._asdict(),
        "integer_ids": [field for field in ID_FIELDS if getattr(events, field).is_integer],
        "is_ordered": events.is_ordered,
        "items": item_document,
        "retrievers": list(pipeline.retrievers),
        "features": [ranker.feature_names for ranker in rankers],
        "rankers": {name: rankers.index(ranker) for name, ranker in named.items()},
        "allows_repeats": state.allows_repeats,
        "request_repeats": {name: head[2] for name, head in pipeline.request_heads.items()},
        "tombstones": state.tombstones,
        "cursors": state.cursors,
        "provenance": state.provenance.model_dump(mode="json"),
    }
    archive.write_archive(path, "model", document, arrays | add_prefix(item_arrays, "items/"), then)


def load_model(path: PathLike, trainable: bool = True) -> ModelState:
    """Without `trainable`, the training parameters are not read: it cannot be updated or saved."""
    unread = () if trainable else ("parameters/",)
    document, arrays, version = archive.read_archive(path, "model", unread)
    try:
        if version == 2:
            document, arrays = migrate_format_2(document, arrays)
        state = (migrate_format_1 if version == 1 else _build_state)(document, arrays)
        is_valid = _are_events_valid(state.events) and _is_pipeline_valid(state)
        if not is_valid or (trainable and not state.pipeline.embeddings.parameters):
            raise ValueError
    except (LookupError, StopIteration, TypeError, ValueError):
        raise archive.create_corruption_error(path, "model") from None
    if trainable:
        return state
    retrievers = state.pipeline.retrievers.items()
    return state.with_retrievers({name: replace(old, parameters={}) for name, old in retrievers})


def _build_state(document: dict[str, Any], arrays: Arrays) -> ModelState:
    items = ItemTable.from_arrays(document["items"], strip_prefix(arrays, "items/"))
    settings, options = Settings.model_validate(document["settings"]), document["read_options"]
    fields: dict[str, Any] = strip_prefix(arrays, "events/")
    for field in ID_FIELDS:
        fields[field] = Vocabulary(decode_strings(arrays[field]), field in document["integer_ids"])
    fields["read_options"] = None if options is None else ReadOptions.model_validate(options)
    retrievers = {
        name: RETRIEVERS[name].from_arrays(
            strip_prefix(arrays, f"retrievers/{name}/"), strip_prefix(arrays, f"parameters/{name}/")
        )
        for name in document["retrievers"]
    }
    rankers = [
        Ranker(tuple(map(str, names)), **strip_prefix(arrays, f"rankers/{index}/"))
        for index, names in enumerate(document["features"])
    ]
    named = {name: rankers[index] for name, index in document["rankers"].items()}
    heads = RankerHeads(*(named[name] for name in RankerHeads._fields))
    request_heads = {
        name: RequestHead(
            named[f"request {name}"], strip_prefix(named, f"{name} baseline "), repeats
        )
        for name, repeats in document.get("request_repeats", {}).items()
    }
    return ModelState(
        Events(item_ids=items.ids, is_ordered=bool(document["is_ordered"]), **fields),
        Timeline(**document["timeline"]),
        items,
        Pipeline(
            retrievers, heads, strip_prefix(named, "baseline "), settings.without, request_heads
        ),
        bool(document["allows_repeats"]),
        settings,
        Summary.model_validate(document["summary"]),
        {str(key): float(timestamp) for key, timestamp in document["tombstones"].items()},
        {key: (int(position), float(now)) for key, (position, now) in document["cursors"].items()},
        Provenance.model_validate(document.get("provenance", {})),
    )


def _are_events_valid(events: Events) -> bool:
    bounds = {name: (UNKNOWN, len(getattr(events, ids))) for name, ids in VOCABULARIES.items()}
    bounds |= {"items": (0, len(events.item_ids)), "outcomes": (RETURN, POSITIVE + 1)}
    checks: list[Any] = [(events.users[1:] >= events.users[:-1]).all()]
    for name, column in events.columns.items():
        checks.append((column.dtype, column.shape) == (COLUMN_DTYPES[name], (len(events),)))
        if name in bounds:
            checks.append(bounds[name][0] <= column.min() <= column.max() < bounds[name][1])
        else:
            checks.append((np.isfinite(column) | np.isnan(column) & (name != "timestamps")).all())
    return all(checks)


def _is_pipeline_valid(state: ModelState) -> bool:
    pipeline, sizes = state.pipeline, (len(state.events.user_ids), len(state.items))
    parameters, width = pipeline.embeddings.parameters, state.settings.encoder.dimensions
    checks = [parameters[side].shape[1:] == (width,) for side in ("users", "items") if parameters]
    for retriever in (pipeline.popularity, *pipeline.retrievers.values()):
        arrays = retriever.to_arrays()
        checks += [retriever.is_valid(*sizes), *map(_are_finite, (arrays, retriever.parameters))]
        checks += [
            a.dtype != np.float64 for key, a in arrays.items() if a.size > 1 and key != "times"
        ]
    rankers = {*pipeline.heads, *pipeline.baselines.values()}
    for head in pipeline.request_heads.values():
        rankers |= {head.ranker, *head.baselines.values()}
    for ranker in rankers:
        arrays = {name: getattr(ranker, name) for name in RANKER_ARRAYS}
        count = len(ranker.feature_names)
        expected = [(shape, np.float32) for shape in ((count,), (count, LANES), (2, LANES))]
        checks.append([(array.shape, array.dtype) for array in arrays.values()] == expected)
        checks += [_are_finite(arrays), *map(is_declared, ranker.feature_names)]
    return all(checks)


def _are_finite(arrays: Arrays) -> bool:
    return all(np.isfinite(array).all() for array in arrays.values() if array.dtype.kind == "f")
