"""Downloading a data set's tar archives once, where there are no checksums to compare with."""

import io
import itertools
import logging
import shutil
import tarfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path, PureWindowsPath
from typing import Any

from filelock import FileLock

from rsjax.progress import log, progress

CONNECT_SECONDS, SILENCE_SECONDS = 5, 60
CHUNK_BYTES = 2**16


class DownloadError(Exception):
    """Says what failed; the caller adds how else to get the data."""


def download_once(
    base_url: str,
    archives: Mapping[str, Sequence[str]],
    target: Path,
    required_files: Callable[[Path], Sequence[Path]],
) -> Path:
    """Returns `target`, which exists only once it is complete.

    `archives` maps each sub-folder to the pieces of the tar file that fills it, and
    `required_files` lists what an unpacked copy must hold. After a failure, pieces that are not
    suspect are kept for the next call.
    """
    if target.is_dir():
        return target
    work = target.with_name(f"{target.name}.partial")
    unpacked = work / "unpacked"
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        log.info(f"Downloading {base_url} to {target}, or waiting for another job that is.")
        with FileLock(target.with_name(f"{target.name}.lock")):
            if target.is_dir():
                return target
            shutil.rmtree(unpacked, ignore_errors=True)
            try:
                for folder, names in archives.items():
                    _unpack([_fetch(base_url, name, work) for name in names], unpacked / folder)
                _check_contents(required_files(unpacked), archives, work)
                unpacked.rename(target)
            finally:
                shutil.rmtree(unpacked, ignore_errors=True)
            shutil.rmtree(work, ignore_errors=True)
    except OSError as error:
        cause = f"cannot write in {target.parent} ({error.strerror}); RSJAX_CACHE moves the cache"
        raise DownloadError(cause) from None
    return target


def _fetch(base_url: str, name: str, folder: Path) -> Path:
    # Slow to import, and most runs download nothing.
    import pooch
    import requests

    pooch.get_logger().setLevel(logging.WARNING)
    url = f"{base_url.rstrip('/')}/{name}"
    try:
        # pooch sets the real total, but takes a bar without one for no bar.
        with progress(name, total=1, unit="B", unit_scale=True) as bar:
            timeout = (CONNECT_SECONDS, SILENCE_SECONDS)
            downloader = pooch.HTTPDownloader(bar, CHUNK_BYTES, timeout=timeout)
            piece = Path(pooch.retrieve(url, None, name, folder, downloader=downloader))
    except requests.HTTPError as error:
        raise DownloadError(f"the server answered {error}") from None
    except requests.RequestException as error:
        cause = f"{url} cannot be reached, or the connection broke ({type(error).__name__})"
        raise DownloadError(cause) from None
    with piece.open("rb") as file:
        start = file.read(256).lstrip().lower()
    if start.startswith((b"<!doctype", b"<html", b"<?xml")):
        piece.unlink()
        raise DownloadError(f"{url} gave a web page in place of the archive")
    return piece


class _Joined(io.RawIOBase):
    """A readable stream of consecutive chunks."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = chunks
        self._left = memoryview(b"")

    def readinto(self, buffer: Any) -> int:
        self._left = self._left or memoryview(next(self._chunks, b""))
        size = min(len(buffer), len(self._left))
        buffer[:size], self._left = self._left[:size], self._left[size:]
        return size


def _chunks(pieces: Sequence[Path]) -> Iterator[bytes]:
    total = sum(piece.stat().st_size for piece in pieces)
    with progress("Unpacking", total=total, unit="B", unit_scale=True) as bar:
        for piece in pieces:
            with piece.open("rb") as file:
                while chunk := file.read(CHUNK_BYTES):
                    bar.update(len(chunk))
                    yield chunk


def _unpack(pieces: Sequence[Path], folder: Path) -> None:
    """Keeps only regular files and only their last names, so nothing lands outside `folder`."""
    folder.mkdir(parents=True)
    next_header = 0
    try:
        with tarfile.open(fileobj=_Joined(_chunks(pieces)), mode="r|*") as archive:
            for member in archive:
                next_header = archive.offset
                name = PureWindowsPath(member.name).name  # Splits at either kind of slash.
                content = archive.extractfile(member) if member.isfile() else None
                if content and name and not name.startswith("."):
                    with (folder / name).open("wb") as file:
                        shutil.copyfileobj(content, file)
            # tarfile stops quietly at a damaged header; a real end has a second block of zeros.
            if archive.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                raise tarfile.ReadError("no end marker")
    except tarfile.TarError:
        suspects = _suspects(pieces, next_header)
        for piece in suspects:
            piece.unlink()
        names = ", ".join(piece.name for piece in suspects)
        raise DownloadError(f"{names} arrived damaged or cut short") from None


def _suspects(pieces: Sequence[Path], failed_at: int) -> list[Path]:
    """Pieces shorter than a split leaves them, or else the one in which reading failed."""
    sizes = [piece.stat().st_size for piece in pieces]
    short = [piece for piece, size in zip(pieces[:-1], sizes, strict=False) if size < max(sizes)]
    passed = sum(end <= failed_at for end in itertools.accumulate(sizes[:-1]))
    return short or [pieces[passed]]


def _check_contents(
    required: Sequence[Path], archives: Mapping[str, Sequence[str]], work: Path
) -> None:
    missing = [path for path in required if not path.is_file()]
    if missing:
        for folder in {path.parent.name for path in missing}:
            for name in archives[folder]:
                (work / name).unlink()
        raise DownloadError(f"the archives lack {len(missing)} files, such as {missing[0].name}")
