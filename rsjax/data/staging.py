"""Local copies of prepared folders that `etils.epath` can open and ArrayRecord cannot."""

import contextlib
import hashlib
import shutil
import tempfile
from collections.abc import Iterator

import filelock
from etils import epath

from rsjax.errors import UserError
from rsjax.files import cache_dir
from rsjax.progress import progress

INFO = "dataset_info.json"
"""A prepared folder counts only once it has this file, so it is copied last."""

_DIRECT, _STAGED = ("gs://",), ("s3://", "az://", "hf://")


def any_path(text: str) -> epath.Path:
    if "://" not in text:
        return epath.Path(text).expanduser().resolve()
    if not text.startswith(_DIRECT + _STAGED):
        raise UserError(f"Cannot open {text}. Use a folder, or {', '.join(_DIRECT + _STAGED)}.")
    return epath.Path(text)


def readable(folder: epath.Path) -> epath.Path:
    """The folder, or a copy in the cache that is renewed whenever it is prepared again."""
    if not str(folder).startswith(_STAGED):
        return folder
    # Modification times would be simpler, but epath has none for S3.
    descriptions = sorted(file for file in folder.iterdir() if file.suffix == ".json")
    stamp = hashlib.sha256(b"".join(file.read_bytes() for file in descriptions)).hexdigest()
    copy = epath.Path(
        cache_dir() / "shards" / hashlib.sha256(str(folder).encode()).hexdigest()[:16]
    )
    copy.parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(f"{copy}.lock"):
        if not (copy / ".stamp").exists() or (copy / ".stamp").read_text() != stamp:
            copy.rmtree(missing_ok=True)
            _copy(folder, copy)
            (copy / ".stamp").write_text(stamp)
    return copy


@contextlib.contextmanager
def writable(folder: epath.Path) -> Iterator[epath.Path]:
    """The folder `name/version`, or a local one of that ending, which is uploaded afterwards."""
    if not str(folder).startswith(_STAGED):
        yield folder
        return
    cache_dir().mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cache_dir()) as root:
        local = epath.Path(root) / folder.parent.name / folder.name
        yield local
        _copy(local, folder)


def _copy(source: epath.Path, target: epath.Path) -> None:
    target.mkdir(parents=True, exist_ok=True)
    for file in progress("Copying shards", sorted(source.iterdir(), key=lambda f: f.name == INFO)):
        with file.open("rb") as given, (target / file.name).open("wb") as written:
            shutil.copyfileobj(given, written)
