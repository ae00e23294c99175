"""Which split each of a user's images is in: by what a file declares, by lists, or by folders."""

import os
from collections.abc import Container, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from rsjax.data.readers.matching import Index
from rsjax.data.readers.rows import read_names
from rsjax.data.readers.tree import SPLITS, File, Tree, left_out, named_file
from rsjax.errors import Problem, UserError

_Item = TypeVar("_Item")


def is_list(file: File) -> bool:
    return file.suffix == ".txt" and file.key in SPLITS


def find_lists(tree: Tree) -> dict[str, list[Path]]:
    """Files such as `train.txt`, less those of VOC's other tasks and an image's own labels."""
    namesakes = {image.key for image in tree.images}
    lists = [file for file in tree.files if is_list(file) and file.key not in namesakes]
    lists = [file for file in lists if file.folders[-2:] == ("imagesets", "main")] or lists
    if {"train", "val"} <= {file.key for file in lists}:
        lists = [file for file in lists if file.key != "trainval"]
    elif any(file.key == "trainval" for file in lists):
        lists = [file for file in lists if file.key in ("trainval", "test")]
    found: dict[str, list[Path]] = {}
    for file in lists:
        found.setdefault(SPLITS[file.key], []).append(Path(file.path))
    return found


def assign(
    images: Sequence[File],
    declared: Mapping[str, Sequence[Path]],
    root: Path,
    labelled: Container[File] = (),
) -> tuple[dict[str | None, list[File]], set[File]]:
    """The images by split, and those that a folder or a list of `declared` names.

    A listed image that is not among `images` is added, with the path that it would have.
    """
    index = Index(images if declared else (), labelled)
    splits: dict[str | None, list[File]] = {}
    for split, sources in declared.items():
        members: list[File] = []
        for source in sources:
            if source.is_dir():
                inside = os.path.join(os.path.abspath(source), "")
                members += [i for i in images if os.path.abspath(i.path).startswith(inside)]
            else:
                members += _listed(source, split, index, root)
        if members:
            splits[split] = list(dict.fromkeys(members))
    named = {image for members in splits.values() for image in members}
    settled = set(splits)
    for image in images:
        if image not in named:
            splits.setdefault(None if image.split in settled else image.split, []).append(image)
    return splits, named


def _listed(source: Path, split: str, index: Index, root: Path) -> list[File]:
    near = tuple(part.casefold() for part in Path(os.path.relpath(source, root)).parts[:-1])
    above = near[: near.index("imagesets")] if "imagesets" in near else near
    return [
        index.find(named, split, above)
        or named._replace(path=str(root / named.path) + ("" if named.suffix else ".jpg"))
        for named in map(named_file, read_names(source))
    ]


def settle(
    splits: Mapping[str | None, Sequence[_Item]], root: Path
) -> tuple[dict[str, Sequence[_Item]], Sequence[_Item]]:
    """The splits in order, and what is in none. With no `train`, the rest takes its place."""
    named = {split: items for split, items in splits.items() if split and items}
    rest = splits.get(None, ())
    if "train" not in named:
        if rest:
            named["train"], rest = rest, ()
        elif len(named) == 1:
            named = {"train": named.popitem()[1]}
        else:
            raise UserError(
                f"{root} has no training images, only {' and '.join(named) or 'unlabelled'} ones. "
                "Name a folder or a list train, or point data.root at one split."
            )
    return {name: named[name] for name in ("train", "validation", "test") if name in named}, rest


def empty_lists(declared: Mapping[str, Sequence[Path]]) -> list[Problem]:
    paths = [path for sources in declared.values() for path in sources if path.is_file()]
    message = "the list names no image, so it is ignored."
    return [Problem("warning", str(path), None, message) for path in paths if not read_names(path)]


def in_no_split(files: Iterable[File]) -> list[Problem]:
    return left_out(files, "being in no split")
