"""The exception that recns raises for invalid input."""

from collections.abc import Iterable


class RecnsError(ValueError):
    """Invalid input or settings. The message gives the cause and the remedy."""


def format_values(values: Iterable[object], max_count: int = 8) -> str:
    """Quote `values` for a message, with control characters escaped and long lists truncated."""
    quoted = [repr(str(value)[:60]) for value in values]
    suffix = f" and {len(quoted) - max_count} more" if len(quoted) > max_count else ""
    return ", ".join(quoted[:max_count]) + suffix
