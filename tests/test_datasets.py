import hashlib
import http.server
import threading
from functools import partial

import pytest
from helpers import rows_of

import recns


def test_datasets_are_downloaded_once_and_verified(tmp_path, monkeypatch):
    (tmp_path / "site/gowalla").mkdir(parents=True)
    contents = {"train.txt": b"0 1 2\n", "test.txt": b"0 3\n"}
    for name, content in contents.items():
        (tmp_path / "site/gowalla" / name).write_bytes(content)
    checksums = {name: hashlib.sha256(content).hexdigest() for name, content in contents.items()}
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    handler = partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "site")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/"
        load_dataset = partial(recns.datasets.load, folder=tmp_path / "cache", source=url)
        with pytest.raises(recns.RecnsError, match="SHA256"):
            load_dataset("gowalla")
        with pytest.raises(recns.RecnsError, match="404"):
            load_dataset("yelp2018")
        monkeypatch.setitem(recns.datasets.SHA256, "gowalla", checksums)
        load_dataset("gowalla")
        server.shutdown()
    train, test = load_dataset("gowalla")
    assert (len(train), rows_of(test)) == (2, [("0", "3", 1)])
