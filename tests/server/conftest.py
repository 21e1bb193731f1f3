import shutil
from pathlib import Path

import pytest
from servers import serve_in_process


@pytest.fixture(scope="module")
def client(files, tmp_path_factory):
    """An in-process server of the `model` fixture."""
    with serve_in_process(Path(shutil.copy(files.model, tmp_path_factory.mktemp("app")))) as client:
        yield client
