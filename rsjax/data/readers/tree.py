"""The files of a user's folder, and what the names of its folders mean.

Paths are strings here: `pathlib` would cost more than reading the labels does.
"""

import functools
import os
import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from rsjax.config import DataConfig
from rsjax.data.images import IMAGE_SUFFIXES
from rsjax.data.readers.folders import abridged, composed, data_root
from rsjax.errors import Problem, UserError

SPLITS = {
    "train": "train",
    "training": "train",
    "trainval": "train",
    "val": "validation",
    "valid": "validation",
    "validation": "validation",
    "test": "test",
    "testing": "test",
}
CONTENT_WORDS = frozenset(
    {"image", "images", "img", "imgs", "jpegimages"}
    | {"label", "labels", "labeltxt", "annotation", "annotations", "xml", "xmls"}
)
"""Folders that say what kind of file is in them, and not which."""
_FILLER_WORDS = CONTENT_WORDS | {"obj", "data", "set", "split"}


class File(NamedTuple):
    path: str
    folders: tuple[str, ...]
    """In lower case, from the folder that was searched down to the file's own."""
    stem: str
    suffix: str
    """In lower case."""
    key: str
    """The stem that it shares with its image or label file, in lower case."""

    @property
    def split(self) -> str | None:
        return _split_of_folders(self.folders)


class Tree(NamedTuple):
    root: Path
    """`data.root`, or without one the folder of the labels."""
    files: list[File]
    """Everything in `root`."""
    images: list[File]
    labels: list[File]
    """Every file that could hold labels."""


def search(config: DataConfig) -> Tree:
    if config.root is None and config.images is not None and config.labels is not None:
        named = locate(config, "labels", config.labels)
        root = named if named.is_dir() else named.parent
        files = walk(named)
    else:
        root = data_root(config, "the images and their labels")
        files = walk(root)
    images = files if config.images is None else walk(locate(config, "images", config.images))
    labels = files
    if config.labels is not None and config.root is not None:
        labels = walk(locate(config, "labels", config.labels))
    return Tree(root, files, with_suffix(images, IMAGE_SUFFIXES), labels)


def candidates(config: DataConfig, value: str) -> list[Path]:
    """What exists of that name, in `data.root` and then in the working folder."""
    bases = [Path()] if config.root is None else [Path(config.root).expanduser(), Path()]
    return [path for base in bases if os.path.exists(path := base / os.path.expanduser(value))]


def locate(config: DataConfig, key: str, value: str) -> Path:
    found = candidates(config, value)
    if not found:
        raise UserError(
            f"data.{key} is {value}, which does not exist. "
            "Give a path that is absolute, or relative to data.root or the working folder."
        )
    return found[0]


def walk(top: Path, folders: tuple[str, ...] = ()) -> list[File]:
    """The file itself, or the folder's files at any depth, sorted and without hidden ones."""
    if not top.is_dir():
        return [make_file(str(top), folders, top.name)]
    return list(_walk(str(top), folders, frozenset()))


def _walk(folder: str, folders: tuple[str, ...], above: frozenset[str]) -> Iterator[File]:
    real = os.path.realpath(folder)
    if real in above:  # A link that leads back up.
        return
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    except OSError as error:
        raise UserError(f"Cannot read {folder}: {error.strerror}.") from None
    for entry in entries:
        if entry.name.startswith((".", "__MACOSX")):
            continue
        if entry.is_dir():
            yield from _walk(entry.path, (*folders, entry.name.casefold()), above | {real})
        else:
            yield make_file(entry.path, folders, entry.name)


def make_file(path: str, folders: tuple[str, ...], name: str) -> File:
    stem, suffix = os.path.splitext(name)
    key, suffix = composed(stem).casefold(), suffix.lower()
    if suffix not in IMAGE_SUFFIXES and key.endswith(IMAGE_SUFFIXES):  # As in a.jpg.xml.
        key = key.rpartition(".")[0]
    return File(path, folders, stem, suffix, key)


def named_file(text: str) -> File:
    """An image as a list or a label file names it: by stem or path, perhaps from Windows."""
    path = text.strip().replace("\\", "/")
    *parents, name = path.split("/")
    folders = tuple(parent.casefold() for parent in parents if parent not in ("", ".", ".."))
    if name.lower().endswith(IMAGE_SUFFIXES):
        return make_file(path, folders, name)
    return File(path, folders, name, "", composed(name).casefold())


def with_suffix(files: Iterable[File], suffixes: Collection[str]) -> list[File]:
    return [file for file in files if file.suffix in suffixes]


def words(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", name.casefold())


def split_of_name(name: str) -> str | None:
    """For `valid`, `train2017` or `obj_train_data`, but not for `test_site`."""
    return SPLITS.get(" ".join(word for word in words(name) if word not in _FILLER_WORDS))


@functools.cache
def _split_of_folders(folders: tuple[str, ...]) -> str | None:
    return next(filter(None, map(split_of_name, folders)), None)


def left_out(files: Iterable[File], why: str, *, harmless: bool = False) -> list[Problem]:
    """One problem for each folder that holds any of the files."""
    by_folder: dict[str, list[str]] = {}
    for file in files:
        folder, name = os.path.split(file.path)
        by_folder.setdefault(folder, []).append(name)
    return [
        Problem(
            "note" if harmless else "warning",
            folder,
            None,
            f"{len(names)} left out, {why}: {abridged(names)}.",
        )
        for folder, names in by_folder.items()
    ]


def nothing_found(tree: Tree, expected: str) -> UserError:
    suffixes = [file.suffix or "other" for file in {*tree.images, *tree.labels}]
    found = [f"{suffixes.count(suffix)} {suffix}" for suffix in sorted(set(suffixes))]
    return UserError(
        f"Expected {expected} in {tree.root}, but found {abridged(found, 10)}"
        f"{' files' if found else ''}. Check data.root, or name the labels with data.labels."
    )
