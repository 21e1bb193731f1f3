"""Whether this process is one of several that torchrun started."""

import os

from recns.errors import RecnsError


def is_worker() -> bool:
    return "MASTER_ADDR" in os.environ and os.environ.get("WORLD_SIZE", "1") != "1"


def is_follower() -> bool:
    """Only the first worker prints and writes."""
    return is_worker() and os.environ.get("RANK", "0") != "0"


def check_single_process(command: str) -> None:
    if is_worker():
        raise RecnsError(f"{command} runs in one process. Start it without torchrun.")
