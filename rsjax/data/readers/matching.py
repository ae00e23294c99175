"""Which image a label file, a second modality's file or a name in a list belongs to."""

import functools
from collections import defaultdict
from collections.abc import Callable, Container, Hashable, Iterable, Sequence

from rsjax.data.readers.folders import composed
from rsjax.data.readers.tree import CONTENT_WORDS, File
from rsjax.errors import UserError

VISIBLE_WORDS = ("co", "rgb", "vis", "visible", "color", "colour", "optical")
INFRARED_WORDS = ("ir", "nir", "lwir", "infrared", "thermal")
_KIND_WORDS = CONTENT_WORDS | {*VISIBLE_WORDS, *INFRARED_WORDS}


@functools.cache
def _without(folders: tuple[str, ...], words: frozenset[str]) -> tuple[str, ...]:
    return tuple(folder for folder in folders if folder not in words)


_PLACES: tuple[Callable[[File], Hashable], ...] = (
    lambda file: _without(file.folders, CONTENT_WORDS),
    lambda file: _without(file.folders, _KIND_WORDS),
    lambda file: (file.split, file.folders[-1:]),
    lambda file: file.split,
    lambda file: None,
)
"""What two files of one stem must also share, from the strictest."""


def pair(images: Sequence[File], others: Sequence[File]) -> dict[File, File]:
    """Each image's file among `others`, for those that have one."""
    pairs: dict[File, File] = {}
    for place in _PLACES:
        # Two folders that each have a partner stay apart: a/1.txt does not label b/1.png.
        image_folders = {image.folders for image in pairs}
        other_folders = {other.folders for other in pairs.values()}
        taken = set(pairs.values())
        waiting = defaultdict(list)
        for image in images:
            if image not in pairs:
                waiting[place(image), image.key].append(image)
        for other in others:
            if other in taken:
                continue
            found = [
                image
                for image in waiting.get((place(other), other.key), ())
                if not (image.folders in image_folders and other.folders in other_folders)
                and not (image.split and other.split and image.split != other.split)
            ]
            if len(found) > 1:
                raise _ambiguous(found, other.path)
            if found and pairs.setdefault(found[0], other) != other:
                raise _ambiguous([pairs[found[0]], other], found[0].path)
    return pairs


class Index:
    """Files, found by the end of a path that was written on another machine."""

    def __init__(self, files: Iterable[File], labelled: Container[File] = ()) -> None:
        self._labelled = labelled
        self._by_ending: dict[tuple[str, ...], list[File]] = defaultdict(list)
        self._parents: set[tuple[str, ...]] = set()
        self._splits: set[str | None] = set()
        for file in files:
            self._parents.add(file.folders[-1:])
            self._splits.add(file.split)
            for stem in {file.key, composed(file.stem).casefold()}:
                for start in range(len(file.folders) + 1):
                    self._by_ending[(*file.folders[start:], stem)].append(file)

    def find(self, named: File, split: str | None, near: tuple[str, ...] = ()) -> File | None:
        """`split` and `near`, the folder of the file that names it, decide between namesakes."""
        parts = (*near, *named.folders, named.key)
        # A folder that is here must match: a/1.png is missing, even if there is a b/1.png.
        shortest = 2 if named.folders and named.folders[-1:] in self._parents else 1
        for start in range(len(parts) - shortest + 1):
            found = self._by_ending.get(parts[start:], [])
            if split and split in self._splits and not named.split:
                found = [file for file in found if file.split in (split, None)]
            if len(found) > 1:
                found = [file for file in found if file.suffix == named.suffix] or found
                found = [file for file in found if file in self._labelled] or found
                found = [file for file in found if file.folders == parts[:-1]] or found
            if len(found) > 1:
                raise _ambiguous(found, named.path)
            if found:
                return found[0]
        return None


def _ambiguous(files: Sequence[File], partner: str) -> UserError:
    return UserError(
        f"Both {files[0].path} and {files[1].path} could go with {partner}. Remove one, or name "
        "the right folder with data.images or data.labels, or a second modality with data.ir."
    )
