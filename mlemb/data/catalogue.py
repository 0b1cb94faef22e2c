"""The public data sets known by name: finding their files, and fetching them once."""

import hashlib
import os
import tempfile
import tomllib
from importlib import resources
from pathlib import Path

from mlemb.data.errors import DataError, one_line

CHECKSUMS: dict[str, dict[str, str]] = tomllib.loads(
    resources.files("mlemb.data").joinpath("catalogue.toml").read_text("utf-8")
)
BASE_URL = (
    "https://raw.githubusercontent.com/tsoumakas/mulan/"
    "43f6389095ad71984264db4387a8074b22bc7d4a/data/multi-label"
)
_MOST_BYTES = 2**26
_TIMEOUT_SECONDS = 30


def cache_folder() -> Path:
    """Where downloads are kept."""
    import platformdirs

    return platformdirs.user_cache_path("mlemb", appauthor=False)


def find(name: str, file: str) -> Path:
    """The path of one file of a set: under ``MLEMB_DATA``, in the cache, or newly downloaded."""
    relative, checksum = Path("mulan", name, file), CHECKSUMS[name][file]
    if folder := os.environ.get("MLEMB_DATA"):
        own = Path(folder).expanduser() / relative
        if own.is_file():
            return own
    cached = cache_folder() / relative
    url = f"{BASE_URL}/{name}/{file}"
    try:
        if not (cached.is_file() and _sha256(cached.read_bytes()) == checksum):
            _write_atomically(cached, _download(url, checksum))
    except OSError as error:
        raise DataError(
            f"cannot fetch {url} ({one_line(error)}). Download it by other means and save it as "
            f"{cached}, or as {relative} in the folder that MLEMB_DATA names"
        ) from error
    return cached


def _sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _download(url: str, checksum: str) -> bytes:
    import http.client
    import urllib.error
    import urllib.request

    try:
        with urllib.request.urlopen(url, timeout=_TIMEOUT_SECONDS) as response:
            content = response.read(_MOST_BYTES)
    except urllib.error.HTTPError as error:
        error.close()
        raise
    except http.client.HTTPException as error:
        raise OSError(one_line(error)) from error
    if _sha256(content) != checksum:
        raise OSError("what arrived does not have the expected checksum")
    return content


def _write_atomically(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        partial = Path(folder, path.name)
        partial.write_bytes(content)
        partial.replace(path)
