"""The inference commands: recommend, similar, rank and explain."""

import logging
import sys
from collections import deque
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from pydantic import Field

from recns.cli.flags import ExcludeFlag, LoadFlags, ModelPath, Variety, expand_flag_groups
from recns.cli.launch import is_follower, is_worker
from recns.cli.output import print_json, print_table, report_saved
from recns.config.base import BaseConfig
from recns.config.inference import DEFAULT_EXCLUDE, DEFAULT_EXPLANATION_COUNT, DEFAULT_K
from recns.errors import RecnsError
from recns.io import check_output

if TYPE_CHECKING:
    from recns.model.inference import Columns
    from recns.model.request import Request
    from recns.model.state import ModelState

logger = logging.getLogger(__name__)

RowCount = Annotated[int, typer.Option("-k", help="Rows in each list.")]
User = Annotated[list[str] | None, typer.Option(metavar="ID", help="A user.")]


class ContextFlags(BaseConfig):
    history: list[str] | None = None
    """The latest items, oldest first."""
    basket: list[str] | None = None
    """The items in a basket."""
    session_id: str | None = None
    """A session of the log or the event store."""

    def get_fields(self) -> dict[str, Any]:
        return {name: value for name, value in self if value}


class FilterFlags(BaseConfig):
    allow: list[str] | None = None
    """List only these items."""
    allow_file: Path | None = None
    """A file of such items."""
    deny: list[str] | None = None
    """Never list these items."""
    deny_file: Path | None = None
    """A file of such items."""
    where: list[str] | None = None
    """A condition on the item table, such as genres=Animation or 'price<20'. May be repeated."""

    def to_request(self, encoding: str | None, **fields: Any) -> "Request":
        from recns.data.filters import parse_where
        from recns.model.request import Request

        allow, deny = (
            [*(ids or ()), *_read_ids(file, "item", encoding)] if file else ids or None
            for ids, file in ((self.allow, self.allow_file), (self.deny, self.deny_file))
        )
        where = parse_where(self.where) if self.where else None
        return Request(allow=allow, deny=deny, where=where, **fields)


class OutputFlags(BaseConfig):
    out: Path | None = None
    """A .csv, .parquet or .xlsx file to write."""
    as_json: bool = Field(False, alias="json")
    """Print one JSON document."""

    def check_path(self, *input_files: Path | None) -> None:
        if self.out is not None and not is_follower():
            from recns.io.table_writer import check_table_path

            check_table_path(self.out)
            check_output(self.out, input_files)

    def write_result(self, columns: "Columns") -> None:
        from recns.model.inference import to_records

        if is_follower():
            return
        if self.out is not None:
            self.write_batches([columns], len(columns["rank"]))
        elif self.as_json:
            print_json(to_records(columns))
        else:
            rows = zip(*(values.tolist() for values in columns.values()), strict=True)
            print_table([list(columns), *rows])

    def write_batches(self, batches: Iterable["Columns"], row_count: int) -> None:
        from recns.io.table_writer import check_table_path, write_csv, write_table

        if is_follower():
            deque(batches, maxlen=0)
        elif self.out is None:
            write_csv(sys.stdout.buffer, batches)
        else:
            check_table_path(self.out, row_count)
            write_table(self.out, batches)
            report_saved(self.out, self.as_json)


@expand_flag_groups
def recommend_items(
    model: ModelPath,
    filter_flags: FilterFlags,
    load_flags: LoadFlags,
    context: ContextFlags,
    output: OutputFlags,
    user: Annotated[list[str] | None, typer.Option(metavar="ID...", help="Users.")] = None,
    users: Annotated[Path | None, typer.Option(help="A file of users.")] = None,
    all_users: Annotated[bool, typer.Option("--all-users", help="Every known user.")] = False,
    k: RowCount = DEFAULT_K,
    exclude: ExcludeFlag = DEFAULT_EXCLUDE,
    variety: Variety = None,
) -> None:
    """List the best items for users, or for a history, a session or a basket."""
    from recns.model import inference

    selector_count = sum(map(bool, (user or context.get_fields(), users, all_users)))
    if selector_count != 1:
        raise RecnsError(
            "Pass one of --user, --users, --all-users or --history. "
            "--history, --basket and --session-id stand alone, or with one --user."
        )
    filter_files = filter_flags.allow_file, filter_flags.deny_file
    output.check_path(model, users, load_flags.items, *filter_files)
    state = load_flags.load_state(model)
    user_ids = _read_ids(users, "user", load_flags.encoding) if users else user or None
    if all_users:
        user_ids = state.events.user_ids.strings.tolist()
    fields = {"users": user_ids, "exclude": exclude, "variety": variety} | context.get_fields()
    request = filter_flags.to_request(load_flags.encoding, k=k, **fields)
    if context.get_fields() or user_ids is None or (not output.out and (user or output.as_json)):
        output.write_result(inference.recommend(state, request))
    else:
        _stream_lists(state, request, output)


def _stream_lists(state: "ModelState", request: "Request", output: OutputFlags) -> None:
    """Write lists batch by batch. Under torchrun each worker computes a shard, and one writes."""
    from recns.model.inference import ShardMapper, map_unsharded, recommend_in_batches
    from recns.progress import show_progress

    users = request.users
    if unknown_count := int((state.events.user_ids.get_indices(users) < 0).sum()):
        logger.info("%d of %d users are unknown, and get popular items.", unknown_count, len(users))
    map_shards: ShardMapper = map_unsharded
    with ExitStack() as stack:
        is_visible = bool(output.out) and not is_follower()
        advance = stack.enter_context(show_progress("Recommending", len(users), is_visible))
        if is_worker():
            from recns.nn.hardware.runtime import configure_process
            from recns.nn.hardware.workers import ProcessGroup
            from recns.nn.training.checkpoints import compute_fingerprint

            device = stack.enter_context(configure_process(None, "cpu"))
            fingerprint = compute_fingerprint(state.pipeline.embeddings.items, request)
            map_shards = ProcessGroup.join(device, fingerprint).map_sharded
        batches = recommend_in_batches(state, request, advance, map_shards)
        output.write_batches(batches, len(users) * min(request.k, int(state.catalogue.sum())))


@expand_flag_groups
def find_similar_items(
    model: ModelPath,
    item: Annotated[list[str], typer.Option(metavar="ID...", help="Items.")],
    filter_flags: FilterFlags,
    load_flags: LoadFlags,
    output: OutputFlags,
    k: RowCount = DEFAULT_K,
) -> None:
    """List the most similar items to each given item."""
    from recns.model import inference

    output.check_path(model, load_flags.items, filter_flags.allow_file, filter_flags.deny_file)
    request = filter_flags.to_request(load_flags.encoding, items=item, k=k)
    output.write_result(inference.find_similar_items(load_flags.load_state(model), request))


@expand_flag_groups
def rank_items(
    model: ModelPath,
    item: Annotated[list[str], typer.Option(metavar="ID...", help="The items to order.")],
    load_flags: LoadFlags,
    context: ContextFlags,
    output: OutputFlags,
    user: User = None,
) -> None:
    """Order given items for a user or a history."""
    from recns.model import inference

    output.check_path(model, load_flags.items)
    request = inference.Request(user or None, items=item, **context.get_fields())
    output.write_result(inference.rank(load_flags.load_state(model), request))


@expand_flag_groups
def explain_score(
    model: ModelPath,
    item: Annotated[str, typer.Option(metavar="ID", help="The recommended item.")],
    load_flags: LoadFlags,
    context: ContextFlags,
    output: OutputFlags,
    user: User = None,
    k: RowCount = DEFAULT_EXPLANATION_COUNT,
) -> None:
    """List the contributions to an item's score."""
    from recns.model import inference

    output.check_path(model, load_flags.items)
    request = inference.Request(user or None, items=item, k=k, **context.get_fields())
    output.write_result(inference.explain(load_flags.load_state(model), request))


def _read_ids(file: Path, entity: str, encoding: str | None) -> list[str]:
    from recns.data.column_names import ITEM, USER
    from recns.io.item_reader import read_ids

    return read_ids(file, USER if entity == "user" else ITEM, encoding)


COMMANDS = {
    "recommend": recommend_items,
    "similar": find_similar_items,
    "rank": rank_items,
    "explain": explain_score,
}
