"""The trained model, and the functions on its file."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from recns.api.reading import to_events, to_item_table
from recns.config.inference import DEFAULT_EXCLUDE, DEFAULT_EXPLANATION_COUNT, DEFAULT_K, Exclude
from recns.config.metrics import DEFAULT_METRICS, Metric
from recns.config.settings import Settings
from recns.config.summary import Summary
from recns.data.column_names import TITLE_COLUMN, USER
from recns.data.filters import Where
from recns.data.ids import UNKNOWN, to_id_list
from recns.data.item_table import ItemTable
from recns.errors import RecnsError
from recns.evaluation.evaluate import evaluate_means, evaluate_users
from recns.evaluation.held_out import HeldOut
from recns.evaluation.model_recommender import ModelRecommender, build_held_out
from recns.evaluation.replay import evaluate_request_means
from recns.io import PathLike, replace_directory_atomically
from recns.model import erasure, inference
from recns.model.inference import Columns, Id
from recns.model.request import Request
from recns.model.state import ModelState
from recns.model.update_validation import admit_log
from recns.online.loading import PendingEvents, load_with_store
from recns.online.locations import NO_STORE, check_owner, open_event_store
from recns.online.repository import ModelRepository

if TYPE_CHECKING:
    import pandas as pd

Ids = Id | Iterable[Id]
EXPORT_FILES = "{}s.parquet", "{}_vectors.npy", "{}_ids.npy"
"""Each is written for "user" and for "item"."""


class Model:
    """A trained recommender. It is immutable, needs no log, and serves without torch."""

    def __init__(self, state: ModelState, pending: PendingEvents | None = None) -> None:
        self.state, self._pending = state, pending

    @cached_property
    def _live_state(self) -> ModelState:
        """What lists are made from: `state` with the store's events that it has not learned."""
        return self._pending.apply_to(self.state) if self._pending else self.state

    def __repr__(self) -> str:
        method = f"{self.settings.encoder.name} + {self.settings.sampler.name}"
        return f"<Model: {method}, {len(self.user_ids):,} users, {len(self.item_ids):,} items>"

    @property
    def settings(self) -> Settings:
        """The settings that made the model, with those chosen on validation data filled in."""
        return self.state.settings

    @property
    def summary(self) -> Summary:
        return self.state.summary

    @property
    def user_ids(self) -> NDArray[Any]:
        return self.state.events.user_ids.raw.copy()

    @property
    def item_ids(self) -> NDArray[Any]:
        """The catalogue: the items with a positive interaction or a row in the item table."""
        return self._live_state.events.item_ids.raw[self._live_state.catalogue]

    def recommend(
        self,
        users: Ids | None = None,
        k: int = DEFAULT_K,
        *,
        history: Ids | None = None,
        basket: Ids | None = None,
        session_id: Id | None = None,
        allow: Iterable[Id] | None = None,
        deny: Iterable[Id] | None = None,
        exclude: Exclude = DEFAULT_EXCLUDE,
        where: Where | None = None,
        variety: float | None = None,
    ) -> "pd.DataFrame":
        """The best k items for each user: user_id, item_id, score, rank, source.

        A `history` of item ids, oldest first, describes an unknown user, or one user's latest
        interactions. `basket` asks what goes with its items, and `session_id` for a session's next
        click. A cold-start user gets the trending items. `where` filters by the item
        table, as in {"genres": "Animation", "price": {"lt": 20}}. `variety` is from 0 to 1.
        """
        request = Request(users, history, None, k, allow, deny, where, exclude, variety)
        request = replace(request, basket=basket, session_id=session_id)
        return _to_frame(inference.recommend(self._live_state, request))

    def similar_items(
        self,
        items: Ids,
        k: int = DEFAULT_K,
        *,
        allow: Iterable[Id] | None = None,
        deny: Iterable[Id] | None = None,
        where: Where | None = None,
    ) -> "pd.DataFrame":
        """The k most similar items by interactions and content: target_item_id, item_id, score."""
        request = Request(items=items, k=k, allow=allow, deny=deny, where=where)
        return _to_frame(inference.find_similar_items(self._live_state, request))

    def rank(
        self,
        user: Id | None = None,
        items: Ids = (),
        *,
        history: Ids | None = None,
        basket: Ids | None = None,
        session_id: Id | None = None,
    ) -> "pd.DataFrame":
        """Order `items` for one user, given that each of them gets an impression."""
        request = Request(user, history, items, basket=basket, session_id=session_id)
        return _to_frame(inference.rank(self._live_state, request))

    def explain(
        self,
        user: Id | None = None,
        item: Id = "",
        k: int = DEFAULT_EXPLANATION_COUNT,
        *,
        history: Ids | None = None,
        basket: Ids | None = None,
        session_id: Id | None = None,
    ) -> "pd.DataFrame":
        """At most k reasons, whose contributions add up to the item's score in `recommend`."""
        import pandas as pd

        request = Request(user, history, item, k, basket=basket, session_id=session_id)
        columns = inference.explain(self._live_state, request)
        return _to_frame(columns).assign(item_id=pd.Series(columns["item_id"], dtype=object))

    def evaluate(
        self,
        test: Any,
        metrics: str | Iterable[str] = DEFAULT_METRICS,
        *,
        exclude: Exclude = DEFAULT_EXCLUDE,
        variety: float | None = None,
        device: str = "cpu",
    ) -> dict[str, float]:
        """The mean of each metric over the test's users, and counts of what was scored.

        Each user is scored on the list that `recommend` would give them, against all their
        positives. If `exclude` is "clicked" or "shown", their repeats are not scored. Stored
        events that the model has not learned are left out, since the test may hold them.

        Keys such as "next click ndcg@10" and "basket ndcg@10, trending" score those requests and
        their baselines, on test events after the model's. They depend on no other argument.
        """
        test = to_events(test, self.state.events.read_options)
        recommender, held_out = self._prepare_evaluation(test, exclude, variety, device)
        means = evaluate_means(recommender, held_out, _parse_metrics(metrics))
        return means | held_out.counts | evaluate_request_means(self.state, test)

    def evaluate_users(
        self,
        test: Any,
        metrics: str | Iterable[str] = DEFAULT_METRICS,
        *,
        exclude: Exclude = DEFAULT_EXCLUDE,
        variety: float | None = None,
        device: str = "cpu",
    ) -> "pd.DataFrame":
        """The same metrics with a row for each user."""
        recommender, held_out = self._prepare_evaluation(test, exclude, variety, device)
        scores = evaluate_users(recommender, held_out, _parse_metrics(metrics))
        columns = {str(metric): values for metric, values in scores.items()}
        return _to_frame({"user_id": held_out.user_ids.raw} | columns)

    def update(
        self,
        new: Any = None,
        *,
        events: PathLike | None = None,
        epochs: int | None = None,
        force: bool = False,
        threads: int | None = None,
        device: str | None = None,
        progress: bool = True,
    ) -> "Model":
        """Return a model that has also learned the log `new`, which is read as its own log was.

        `events` is a server's event store, whose new events are also learned, each once.
        A log that seems to be another model's, or that makes this one clearly worse, needs `force`.
        """
        from recns.nn.hardware.runtime import configure_process
        from recns.nn.training.loop import Runtime
        from recns.training.update import update_model

        events = None if events == NO_STORE else events
        if new is None and events is None:
            raise RecnsError("There is nothing to update with. Pass new=, events=, or both.")
        state, snapshot, new_events = self.state, None, None
        log = None if new is None else to_events(new, state.events.read_options)
        if events is not None:
            from recns.online.cursors import StoreSnapshot
            from recns.online.training_input import read_update_input

            with open_event_store(events) as store:
                if not self._pending or self._pending.store_id != store.get_head()[0]:
                    check_owner(store, state)
                snapshot = StoreSnapshot.from_store(store, state.tombstones)
                state = snapshot.apply_changes(state)
                state, log = (state, None) if log is None else admit_log(state, log, force)
                new_events = read_update_input(snapshot, state, log)
                has_new_records = snapshot.position > snapshot.find_start(state)
            force |= len(new_events) > 2 * len(log or ())  # stored events never stop an update
        elif log is not None:
            state, new_events = admit_log(state, log, force)
        with configure_process(threads, device) as selected_device:
            if new_events:
                runtime = Runtime(progress=progress, device=selected_device)
                state = update_model(state, new_events, epochs, runtime, force)
        if snapshot is None:
            return Model(state, self._pending)
        is_changed = state is not self.state or has_new_records
        return Model(snapshot.attach_to(state) if is_changed else state)

    def with_items(self, items: Any, encoding: str | None = None) -> "Model":
        """This model with items added or changed, from a table. It takes no training."""
        table = to_item_table(items, self.state.items.ids, encoding)
        return Model(self.state.with_items(table), self._pending)

    def with_titles(self, items: Any, encoding: str | None = None) -> "Model":
        """This model with titles for its own items, from a mapping or a table of id and title."""
        table = to_item_table(items, ids := self.state.events.item_ids, encoding)
        if TITLE_COLUMN not in table.columns:
            raise RecnsError("The table has no titles. Name that column 'title'.")
        if (ids.get_indices(table.restore_leading_zeros(ids).ids.strings) == UNKNOWN).all():
            raise RecnsError("No id in the table is an item of the model. Check the id column.")
        titles = {TITLE_COLUMN: table.reindex(ids).columns[TITLE_COLUMN]}
        table = ItemTable(ids, titles, np.zeros(len(ids), bool))
        return Model(self.state.with_items(table), self._pending)

    def forget(self, users: Ids) -> "Model":
        """This model without `users`. No update restores their earlier events."""
        return Model(erasure.delete_users(self.state, to_id_list(users, USER)), self._pending)

    def vectors_only(self) -> "Model":
        """This model without its second stage: scores are dot products of the embeddings."""
        return Model(self.state.vectors_only(), self._pending)

    def save(self, path: PathLike, events: PathLike | None = None) -> None:
        """Write the model. One that was at `path` is kept beside it, for `recns.rollback`.

        A user deleted from this model, the replaced one or the event store is deleted from all.
        """
        ModelRepository(path, events).publish(self.state)

    def export(self, folder: PathLike) -> None:
        """Write the embeddings of the users and items with a positive, as Parquet and NumPy."""
        from recns.io.table_writer import write_table

        state, embeddings = self.state, self.state.pipeline.embeddings
        user_mask, item_mask = state.histories.positives.items.lengths > 0, state.has_embedding
        user_mask = user_mask[: len(embeddings.users)]  # anonymous visitors have no embedding
        with replace_directory_atomically(folder) as directory:
            for entity, ids, vectors in (
                ("user", state.events.user_ids.raw[user_mask], embeddings.users[user_mask]),
                ("item", state.events.item_ids.raw[item_mask], embeddings.items[item_mask]),
            ):
                table, npy_path, id_path = (directory / f.format(entity) for f in EXPORT_FILES)
                write_table(table, [{f"{entity}_id": ids, "vector": vectors}])
                np.save(id_path, ids.astype(str) if ids.dtype == object else ids)
                np.save(npy_path, vectors)

    def _prepare_evaluation(
        self, test: Any, exclude: Exclude, variety: float | None, device: str
    ) -> tuple[ModelRecommender, HeldOut]:
        state, request = self.state, Request(exclude=exclude, variety=variety)
        if device != "cpu":
            from recns.nn.hardware.devices import choose_device, verify_device
            from recns.nn.hardware.scoring import MAX_DEVICE_SCORES, get_index_factory

            chosen = verify_device(choose_device(device), 8 * MAX_DEVICE_SCORES, required=True)
            pipeline = state.pipeline.with_index_factory(get_index_factory(chosen))
            state = replace(state, pipeline=pipeline)
        test_events = to_events(test, state.events.read_options)
        repeats = False if exclude in ("clicked", "shown") else None
        return ModelRecommender(state, request), build_held_out(state, test_events, repeats)


def load(path: PathLike, events: PathLike | None = None) -> Model:
    """Open a model file, with its event store's new events, item changes and deletions.

    `events` is the store's location, or "none". The default is RECNS_EVENTS, or else PATH.events.
    """
    return Model(*load_with_store(path, events, trainable=True))


def backup(path: PathLike, out: PathLike, events: PathLike | None = None) -> list[Path]:
    """Copy a model, its previous version and its event store to the directory `out`.

    A server may run meanwhile. The store's copy is a SQLite file. Returns the files written.
    """
    from recns.online.backups import create_backup

    return create_backup(path, out, events)


def restore(path: PathLike, out: PathLike, events: PathLike | None = None) -> None:
    """Restore the model `out` from the backed-up model `path`, and its store if that is lost."""
    from recns.online.backups import restore_backup

    restore_backup(path, out, events)


def rollback(path: PathLike) -> None:
    """Restore the model that was at `path` before the last save. A second call undoes it."""
    ModelRepository(path).roll_back()


def forget(path: PathLike, users: Ids, events: PathLike | None = None) -> list[Id]:
    """Delete `users` from a model file, its previous version and its event store.

    Returns the users that the model did not have. Their events are also deleted from the store.
    """
    user_ids = to_id_list(users, USER)
    is_known = ModelRepository(path, events).delete_users(user_ids)
    return [user for user, known in zip(user_ids, is_known, strict=True) if not known]


def _parse_metrics(metrics: str | Iterable[str]) -> list[Metric]:
    return [Metric.parse(name) for group in to_id_list(metrics) for name in str(group).split(",")]


def _to_frame(columns: Columns) -> "pd.DataFrame":
    import pandas as pd

    frame = pd.DataFrame(dict(enumerate(columns.values())), copy=False)
    frame.columns = _create_index(*columns).view()
    return frame


@cache
def _create_index(*names: str) -> "pd.Index":
    """Building an index of strings takes a fifth of the time of a short list's frame."""
    import pandas as pd

    return pd.Index(names)
