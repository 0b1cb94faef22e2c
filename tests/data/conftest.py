import socket

import pytest

from mlemb.data import catalogue, load


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path):
    """Points downloads at a loopback port that refuses connections, and the cache at scratch."""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setattr(catalogue, "BASE_URL", f"http://127.0.0.1:{closed.getsockname()[1]}")
        monkeypatch.setattr(catalogue, "cache_folder", lambda: tmp_path / "cache")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield


@pytest.fixture
def read(tmp_path):
    """Loads text or bytes from a file whose name says nothing of its format."""

    def read(content, **options):
        path = tmp_path / "sample"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return load(path, **options)

    return read


@pytest.fixture
def rows():
    """A data set's labels as one word a row, such as ``10? 011``."""
    return lambda data: " ".join("".join({0: "0", 1: "1"}.get(y, "?") for y in r) for r in data.Y)
