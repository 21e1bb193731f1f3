"""Groups of flags that several commands share, each declared once as a typed model."""

import functools
import inspect
import logging
import time
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from pydantic import Field

from recns.config.base import BaseConfig
from recns.config.inference import DEFAULT_DIVERSITY, Exclude
from recns.config.reading import ItemOptions, Names, ReadOptions
from recns.errors import RecnsError

if TYPE_CHECKING:
    from recns.data.events import Events
    from recns.data.ids import Vocabulary
    from recns.data.item_table import ItemTable
    from recns.model.state import ModelState
    from recns.online.loading import ItemChange

logger = logging.getLogger(__name__)

LogPath = Annotated[str, typer.Argument(metavar="LOG", help="A file, directory or quoted glob.")]
ModelPath = Annotated[Path, typer.Argument(metavar="MODEL", help="A model file.")]
ModelOutput = Annotated[Path, typer.Option(help="The model file to write.")]
JsonFlag = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]
Threads = Annotated[int | None, typer.Option(help="Threads to use.  [default: all cores]")]
Device = Annotated[str | None, typer.Option(help="cpu, cuda or cuda:N.  [default: a GPU, if any]")]
STORE_HELP = "The event store: a URL, a file or 'none'.  [default: RECNS_EVENTS or MODEL.events]"
StoreLocation = Annotated[str | None, typer.Option("--events", metavar="URL", help=STORE_HELP)]
Force = Annotated[bool, typer.Option("--force", help="Replace the model even if it looks worse.")]
ExcludeFlag = Annotated[Exclude, typer.Option(help="The items to omit from a user's list.")]
Variety = Annotated[
    float | None,
    typer.Option(help=f"From 0, for the best scores, to 1.  [default: {DEFAULT_DIVERSITY}]"),
]


class ReadFlags(ReadOptions):
    def read_log(self, source: str | Path, defaults: ReadOptions | None = None) -> "Events":
        from recns.api.reading import read_log

        return read_log(source, ReadOptions.from_mapping(self.model_dump()), defaults)

    def read_held_out(self, source: str | Path) -> "Events":
        """Read a second log with the same layout. The --shown file belongs to the first."""
        return self.model_copy(update={"shown": None}).read_log(source)


class TrainingFlags(BaseConfig):
    preset: str | None = None
    """default, paper or lightgcn."""
    encoder: str | None = None
    """lightgcn, ngcf, pinsage, graphsage or mf."""
    sampler: str | None = None
    """recns, uniform, popularity, exposure, dns, mixgcf, ahns or mcns."""
    loss: str | None = None
    """softmax, hinge or bpr."""
    epochs: int | None = None
    """Passes over the positive interactions."""
    batch_size: int | None = None
    """Positive interactions in a step."""
    metric: str | None = None
    """What to maximise: such as recall@20 to find items, or auc to order impressions."""
    horizon: str | None = None
    """How far ahead lists should be good, such as 7d. By default it follows from the log."""
    seed: int | None = None
    """The random seed."""
    valid: str | None = None
    """The validation data: a fraction of LOG, a file, or 'none'."""
    config: Path | None = None
    """A TOML file of settings."""
    assignments: list[str] | None = Field(None, alias="set")
    """Any setting, such as sampler.alpha=0.3. May be repeated."""
    threads: int | None = None
    """Threads to use, if not all cores."""
    device: str | None = None
    """cpu, cuda or cuda:N. By default a GPU, if there is one."""

    @property
    def valid_file(self) -> str | None:
        is_file = self.valid not in (None, "none") and _parse_float(self.valid) is None
        return self.valid if is_file else None

    @property
    def input_files(self) -> list[str | Path | None]:
        return [self.valid_file, self.config]

    def to_keywords(self, read_flags: ReadFlags) -> dict[str, Any]:
        """Return the keywords of `fit`, `tune` and `compare`, validated before any data is read."""
        from recns.config.presets import resolve_settings
        from recns.config.settings import merge_overrides
        from recns.nn.hardware.devices import choose_device

        runtime_flags = {"config", "threads", "device"}
        named = self.model_dump(exclude={"valid", "assignments", *runtime_flags}, exclude_none=True)
        settings = merge_overrides({}, named)
        for assignment in self.assignments or ():
            key, equals, text = assignment.partition("=")
            if not equals:
                raise RecnsError(f"--set takes NAME=VALUE, such as l2=0.01, not {assignment!r}.")
            try:
                value = tomllib.loads(f"value = {text}")["value"]
            except tomllib.TOMLDecodeError:
                value = text.strip()
            settings = merge_overrides(settings, {key.strip(): value})
        resolve_settings(settings, self.config)
        choose_device(self.device)
        if self.valid_file:
            settings["valid"] = read_flags.read_held_out(self.valid_file)
        elif self.valid is not None:
            settings["valid"] = _parse_float(self.valid)
        return settings | self.model_dump(include=runtime_flags)


class ItemFlags(ItemOptions):
    items: Path | None = None
    """A table of items, with their titles, attributes and stock."""

    def get_written_time(self) -> float:
        """Return the table's modification time, or the present if it is not one file."""
        path = self.items and self.items.expanduser()
        return path.stat().st_mtime if path and path.is_file() else time.time()

    def read_table(self, known_ids: "Vocabulary", encoding: str | None) -> "ItemTable | None":
        from recns.api.reading import to_item_table

        options = self.model_dump(include=set(ItemOptions.model_fields), exclude_none=True)
        if self.items is None and options:
            raise RecnsError(f"--{next(iter(options)).replace('_', '-')} needs --items.")
        return to_item_table(self.items, known_ids, encoding, **options) if self.items else None


class LoadFlags(ItemFlags):
    encoding: str | None = None
    """The text encoding of files of ids or titles, if not UTF-8."""
    vectors_only: bool = False
    """Score by the dot product alone, without the second stage."""
    events: str | None = Field(None, description=STORE_HELP)

    def load_state(self, path: Path) -> "ModelState":
        """Load a model for inference, with its event store's pending records."""
        from recns.online.loading import load_with_store

        state, pending = load_with_store(path, self.events, False, self._get_item_change())
        state = state.vectors_only() if self.vectors_only else state
        return pending.apply_to(state) if pending else state

    def load_served_state(self, path: Path, location: str | None) -> "ModelState":
        """Load a model for a server, which adds the pending records of the store at `location`."""
        from recns.model.serialization import load_model
        from recns.online.loading import apply_item_change

        state = load_model(path, trainable=False)
        state = state.vectors_only() if self.vectors_only else state
        is_outdated = self.get_written_time() < state.provenance.items_written
        if is_outdated and self.items is not None:
            logger.warning("An update applied a later table, so %s only fills gaps.", self.items)
        return apply_item_change(state, location, self._get_item_change(is_outdated))

    def _get_item_change(self, only_fills_gaps: bool = False) -> "ItemChange | None":
        if self.items is None:
            return None

        def apply_table(state: "ModelState") -> "ModelState":
            table = self.read_table(state.items.ids, self.encoding)
            assert table is not None
            if not table.reindex(state.items.ids).has_metadata.any():
                raise RecnsError(
                    f"No id in {self.items} is an item of the model. Check its id column."
                )
            changed = state.with_items(table)
            return changed.with_items(state.items, force=True) if only_fills_gaps else changed

        return apply_table, self.get_written_time()


def expand_flag_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Replace each parameter of a `BaseConfig` type with one flag for each of its fields."""
    signature = inspect.signature(command)
    groups = {
        name: parameter.annotation
        for name, parameter in signature.parameters.items()
        if inspect.isclass(parameter.annotation) and issubclass(parameter.annotation, BaseConfig)
    }
    parameters = [value for name, value in signature.parameters.items() if name not in groups]
    for group in groups.values():
        for name, field in group.model_fields.items():
            key, kind = field.alias or name, inspect.Parameter.KEYWORD_ONLY
            option = typer.Option("--" + key.replace("_", "-"), help=field.description)
            value_type = str | None if field.annotation == Names | None else field.annotation
            flag = inspect.Parameter(key, kind, default=field.default)
            parameters.append(flag.replace(annotation=Annotated[value_type, option]))

    @functools.wraps(command)
    def wrapper(**values: Any) -> None:
        for name, group in groups.items():
            keys = [field.alias or key for key, field in group.model_fields.items()]
            values[name] = group.from_mapping({key: values.pop(key) for key in keys})
        command(**values)

    wrapper.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return wrapper


def _parse_float(text: str | None) -> float | None:
    try:
        return float(text or "")
    except ValueError:
        return None
