"""YOLO folders: a text file for each image, with `data.yaml`, Darknet's lists, or neither."""

import dataclasses
import os
from collections.abc import Iterable
from functools import partial
from pathlib import Path

from rsjax.config import DataConfig
from rsjax.data.images import IMAGE_SUFFIXES
from rsjax.data.readers import loose, yolo_text
from rsjax.data.readers.tree import File, Tree, search, walk, with_suffix
from rsjax.data.readers.yolo_description import describe
from rsjax.data.records import Dataset


def read(config: DataConfig) -> Dataset:
    tree = search(config)
    described = describe(tree.files if tree.labels is tree.files else tree.files + tree.labels)
    names, splits = described.names, described.splits
    if config.images is None:
        tree = _with_outside(tree, [path for paths in splits.values() for path in paths])

    def class_names(occurring: set[str]) -> Iterable[str]:
        if names:
            return names.values()
        return map(str, range(max(map(int, occurring), default=-1) + 1))

    form = loose.Format(
        "YOLO label files (.txt)",
        ".txt",
        yolo_text.recognises,
        partial(yolo_text.parse, names=names, keypoints=described.keypoints),
        class_names,
        normalised=True,
    )
    dataset = loose.read(config, tree, form, splits)
    return dataclasses.replace(dataset, problems=(*described.problems, *dataset.problems))


def _with_outside(tree: Tree, sources: Iterable[Path]) -> Tree:
    """Adds the split folders that lie outside the root, and the `labels` beside their `images`."""
    found: dict[File, None] = {}
    for source in (Path(os.path.abspath(source)) for source in sources if source.is_dir()):
        if source.is_relative_to(os.path.abspath(tree.root)):
            continue
        before, images, after = f"{source.as_posix()}/".rpartition("/images/")
        for folder in [source, Path(f"{before}/labels/{after}")] if images else [source]:
            if folder.is_dir():
                found |= dict.fromkeys(walk(folder, tuple(map(str.casefold, folder.parts[1:]))))
    images_found = with_suffix(found, IMAGE_SUFFIXES)
    return tree._replace(images=tree.images + images_found, labels=[*tree.labels, *found])
