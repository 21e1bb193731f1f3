"""Request and response bodies, with their limits."""

from typing import Annotated, Any, Literal, NotRequired

from fastapi import Path
from pydantic import AfterValidator, BaseModel, Field, Json, StrictInt, StrictStr, with_config
from pydantic_core import to_json
from typing_extensions import TypedDict

from recns.config.inference import DEFAULT_EXCLUDE, DEFAULT_EXPLANATION_COUNT, DEFAULT_K, Exclude
from recns.limits import MAX_ID_BYTES
from recns.model.request import Request

MAX_K = 1000
MAX_LIST_LENGTH = 10_000
MAX_HISTORY_LENGTH = 1000
MAX_BODY_BYTES = 1 << 20
MAX_HEADER_BYTES = 1 << 17

Text = Annotated[StrictStr, Field(max_length=MAX_ID_BYTES)]
Integer = Annotated[StrictInt, Field(gt=-(10**39), lt=10**39)]
Id = Text | Integer
PathId = Annotated[str, Path(min_length=1, max_length=MAX_ID_BYTES)]
Ids = Annotated[list[Id], Field(max_length=MAX_LIST_LENGTH)]
K = Annotated[int, Field(ge=1, le=MAX_K)]
StoreStatus = Literal["ok", "down", "none"]


class RequestBody(BaseModel, extra="forbid"):
    def to_request(self) -> Request:
        names = {"user_id": "users", "item_id": "items"}
        return Request(**{names.get(name, name): value for name, value in vars(self).items()})


class UserContext(RequestBody):
    """Any of a user, a history of item ids (oldest first), a basket and a session."""

    user_id: Id | None = None
    history: Annotated[list[Id], Field(max_length=MAX_HISTORY_LENGTH)] | None = None
    basket: Annotated[list[Id], Field(max_length=MAX_HISTORY_LENGTH)] | None = None
    session_id: Id | None = None


class ItemFilters(RequestBody):
    k: K = DEFAULT_K
    allow: Ids | None = None
    deny: Ids | None = None
    where: dict[str, Any] | None = None


class RecommendRequest(UserContext, ItemFilters):
    exclude: Exclude = DEFAULT_EXCLUDE
    variety: Annotated[float, Field(ge=0, le=1)] | None = None


class RecommendQuery(RecommendRequest):
    where: Json[dict[str, Any]] | None = None


class SimilarRequest(ItemFilters):
    item_id: Id


class RankRequest(UserContext):
    items: Ids


class ExplainRequest(UserContext):
    item_id: Id
    k: K = DEFAULT_EXPLANATION_COUNT


class SearchQuery(BaseModel, extra="forbid"):
    q: Annotated[str, Field(max_length=200)] = ""
    k: K = DEFAULT_K


class ItemQuery(SearchQuery):
    item_id: Annotated[list[str], Field(max_length=MAX_HISTORY_LENGTH)] | None = None


class UserEventsQuery(BaseModel, extra="forbid"):
    k: K = 100


@with_config(extra="forbid", allow_inf_nan=False)
class Event(TypedDict):
    """Defaults: an anonymous user, a positive event, and the time of arrival."""

    user_id: NotRequired[Id | None]
    item_id: Annotated[Text, Field(min_length=1)] | Integer
    session_id: NotRequired[Id | None]
    order_id: NotRequired[Id | None]
    quantity: NotRequired[Annotated[float, Field(gt=-1e9, lt=1e9)] | None]
    price: NotRequired[Annotated[float, Field(gt=-1e15, lt=1e15)] | None]
    event: NotRequired[Text | bool | Integer | None]
    rating: NotRequired[Annotated[float, Field(gt=-1e9, lt=1e9)] | None]
    timestamp: NotRequired[Annotated[float, Field(strict=True, gt=-1e21, lt=1e21)] | Text | None]


def _check_serializable(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """A lone surrogate or a deeply nested cell could be stored but never returned."""
    to_json(rows)
    return rows


EventBatch = Annotated[list[Event], Field(max_length=MAX_LIST_LENGTH)]
ItemBatch = Annotated[
    list[dict[Text, Any]], Field(max_length=MAX_LIST_LENGTH), AfterValidator(_check_serializable)
]


class ResultRow(BaseModel):
    """The columns of the same call in Python. Each route returns those that apply to it."""

    user_id: str | int | None = None
    target_item_id: str | int | None = None
    target_title: str | None = None
    item_id: str | int | None
    title: str | None = None
    score: float | None
    contribution: float | None = None
    reason: str | None = None
    rank: int
    source: Literal["model", "history", "basket", "popularity", "unknown", "unavailable"] | None = (
        None
    )


class UserEventRow(BaseModel):
    item_id: str | int
    title: str | None
    outcome: Literal["taken", "skipped", "disliked"]
    event: str | None
    rating: float | None
    timestamp: float | None


class UserRow(BaseModel):
    user_id: str | int
    events: int


class Column(BaseModel):
    name: str
    holds: str
    values: list[str] = Field(description="The most frequent labels.")


class WriteResult(BaseModel):
    accepted: int
    repeated: bool = Field(default=False, description="True for a retry, which is not stored.")


class DeletionResult(BaseModel):
    erased: bool


class Health(BaseModel):
    status: Literal["ok", "degraded"]
    version: str
    users: int
    items: int
    loaded: str
    reload_error: str | None
    trained_until: str | None
    now: str | None
    data_age_seconds: float | None
    store: StoreStatus
    unlearned: int


class Error(BaseModel):
    detail: str
