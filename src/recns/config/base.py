"""The base class and field types of all settings."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from recns.errors import RecnsError

Fraction = Annotated[float, Field(ge=0, le=1)]
Count = Annotated[int, Field(ge=1, le=1024)]
COMPONENTS = "loss", "sampler", "encoder"


class BaseConfig(BaseModel):
    """An immutable group of settings that rejects unknown keys."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        use_attribute_docstrings=True,
        defer_build=True,
    )

    @classmethod
    def from_mapping(cls, values: Mapping[str, Any]) -> Self:
        """Validate `values`, and raise the first validation error as a RecnsError."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            first_error = error.errors()[0]
            path = [str(part) for part in first_error["loc"]]
            component = f" of {path.pop(1)!r}" if len(path) > 1 and path[0] in COMPONENTS else ""
            if first_error["type"] == "extra_forbidden":
                cause = f"There is no setting {'.'.join(path)!r}{component}. See docs/settings.md."
            else:
                reason = first_error["msg"].removeprefix("Value error, ")
                cause = f"Bad setting {'.'.join(path[:3])!r}{component}: {reason.rstrip('.')}."
            raise RecnsError(cause) from None
