"""The official Gowalla and Yelp2018 splits of Wang et al. (2019) and He et al. (2020).

Gowalla is from Cho, Myers and Leskovec (2011) and states no licence. Yelp's is for academic use.
"""

import pooch

from recns.api.reading import read
from recns.data.events import Events
from recns.errors import RecnsError, format_values
from recns.io import PathLike

BASE_URL = (
    "https://raw.githubusercontent.com/gusye1234/LightGCN-PyTorch/"
    "947ca2b3b1d2d3545b114145710cb06c4e57b3d2/data/"
)
SHA256 = {
    "gowalla": {
        "train.txt": "7244696fdeb23911319cf7b689f2e15a3c4c92549c873a5677b44e3f13cc3e62",
        "test.txt": "099a2a73924e4b754dc6efd730d764f492321b53c38eb93298850c83acf57be3",
    },
    "yelp2018": {
        "train.txt": "1e9568725a9e833d0ac3bae01c94cd95367f73b3bb6104fd26b5f65ea5054093",
        "test.txt": "9cd9b37926cd1447a06625ffa7914527573fb097c10cb0bbdb1d1b8ded3742fe",
    },
}


def load(
    name: str, folder: PathLike | None = None, source: str = BASE_URL
) -> tuple[Events, Events]:
    """Return (train, test), downloaded once into `folder` or the user's cache, and verified."""
    if name not in SHA256:
        raise RecnsError(f"Unknown data set {name!r}. Choose from {format_values(SHA256)}.")
    registry = {f"{name}/{file}": digest for file, digest in SHA256[name].items()}
    cache = pooch.create(folder or pooch.os_cache("recns"), source, registry=registry)
    try:
        paths = [cache.fetch(file) for file in registry]
    except (OSError, ValueError) as error:
        raise RecnsError(f"Could not download {name}: {error}") from None
    train, test = (read(path, format="adjacency") for path in paths)
    return train, test
