"""Turn a log of clicks and impressions into a recommender.

Names are imported on first use, so that `recns --help` and serving never wait for torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from recns import datasets as datasets
    from recns.api.model import Model as Model
    from recns.api.model import backup as backup
    from recns.api.model import forget as forget
    from recns.api.model import load as load
    from recns.api.model import restore as restore
    from recns.api.model import rollback as rollback
    from recns.api.reading import inspect as inspect
    from recns.api.reading import read as read
    from recns.api.reading import read_items as read_items
    from recns.api.training import backtest as backtest
    from recns.api.training import compare as compare
    from recns.api.training import fit as fit
    from recns.api.training import tune as tune
    from recns.data.events import Events as Events
    from recns.data.simulate import simulate_products as simulate_products
    from recns.data.simulate import simulate_shop as simulate_shop
    from recns.errors import RecnsError as RecnsError
    from recns.nn.batch import Batch as Batch
    from recns.nn.batch import Negatives as Negatives
    from recns.nn.encoders import Encoder as Encoder
    from recns.nn.samplers import Sampler as Sampler

__version__ = "0.3.0"

_EXPORTS = {
    "api.reading": ("inspect", "read", "read_items"),
    "api.model": ("Model", "load", "forget", "rollback", "backup", "restore"),
    "api.training": ("backtest", "compare", "fit", "tune"),
    "data.events": ("Events",),
    "data.simulate": ("simulate_products", "simulate_shop"),
    "errors": ("RecnsError",),
    "nn.batch": ("Batch", "Negatives"),
    "nn.encoders": ("Encoder",),
    "nn.samplers": ("Sampler",),
}
_MODULES = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = [*_MODULES, "datasets"]


def __getattr__(name: str) -> Any:
    if name == "datasets":
        return import_module("recns.datasets")
    if name not in _MODULES:
        raise AttributeError(f"module 'recns' has no attribute {name!r}")
    return getattr(import_module(f"recns.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
