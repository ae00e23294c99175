"""COCO JSON: one file or several, as COCO, CVAT and Roboflow lay them out."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from rsjax.config import DataConfig
from rsjax.data.readers import coco_json
from rsjax.data.readers.loose import Sample, make_dataset
from rsjax.data.readers.matching import Index
from rsjax.data.readers.modalities import separate
from rsjax.data.readers.rows import file_problem
from rsjax.data.readers.splits import assign, find_lists, in_no_split, settle
from rsjax.data.readers.tree import (
    SPLITS,
    File,
    Tree,
    left_out,
    named_file,
    nothing_found,
    search,
    with_suffix,
    words,
)
from rsjax.data.records import Dataset
from rsjax.errors import Problem, UserError

_OTHER_TASKS = ("captions_", "person_keypoints_", "image_info_", "panoptic_", "stuff_")


def read(config: DataConfig) -> Dataset:
    tree = search(config)
    contents, problems = _read_files(tree)
    named = [named_file(name) for file in contents.values() for name, _ in file.images]
    modalities = separate(config, tree.images, named)
    index = Index(modalities.images)
    by_split: dict[str | None, list[Sample]] = {}
    for file, content in contents.items():
        by_split.setdefault(_split(file), []).extend(_samples(file, content, index))
    claimed = {sample.image for samples in by_split.values() for sample in samples}
    if set(by_split) == {None}:
        by_split = _split_by_images(by_split[None], tree)
    splits, rest = settle(by_split, tree.root)
    used = {sample.image for samples in splits.values() for sample in samples}
    problems += [
        *(problem for content in contents.values() for problem in content.problems),
        *(problem for samples in splits.values() for problem in _repeated(samples)),
        *in_no_split(sample.image for sample in rest if sample.image not in used),
        *left_out((i for i in modalities.images if i not in claimed), "being in no COCO file"),
    ]
    if rest and any(map(_split, contents)):
        problems += in_no_split(file for file in contents if _split(file) is None)
    return make_dataset(splits, _class_names(contents), modalities, problems)


def annotation_files(tree: Tree) -> list[File]:
    files = with_suffix(tree.labels, [".json"])
    files = [file for file in files if not file.key.startswith(_OTHER_TASKS)] or files
    return [file for file in files if coco_json.recognises(Path(file.path))]


def _read_files(tree: Tree) -> tuple[dict[File, coco_json.Contents], list[Problem]]:
    files = annotation_files(tree)
    if not files:
        raise nothing_found(tree, "a COCO file (.json) with images, categories and annotations")
    others = [file for file in with_suffix(tree.labels, [".json"]) if file not in files]
    contents, problems = {}, left_out(others, "holding no COCO boxes")
    for file in sorted(files, key=lambda file: _split(file) != "train"):
        try:
            contents[file] = coco_json.read(Path(file.path))
        except UserError as error:
            # Without its training file there is no set to report a problem of.
            if len(files) == 1 or _split(file) in ("train", None):
                raise
            problems.append(file_problem(Path(file.path), error))
    return contents, problems


def _split(file: File) -> str | None:
    """From a name such as `instances_val2017`, or else from the folder."""
    return next((SPLITS[word] for word in words(file.stem) if word in SPLITS), file.split)


def _samples(file: File, content: coco_json.Contents, index: Index) -> list[Sample]:
    path, split = Path(file.path), _split(file)
    near = tuple(folder for folder in file.folders if folder != "annotations")

    def image(name: str) -> File:
        named = named_file(name)
        return index.find(named, split, near) or named._replace(path=str(path.parent / named.path))

    return [Sample(image(name), path, labels) for name, labels in content.images]


def _split_by_images(samples: Sequence[Sample], tree: Tree) -> dict[str | None, list[Sample]]:
    """For files whose names give no split: the images' lists or folders may."""
    by_image: dict[File, list[Sample]] = {}
    for sample in samples:
        by_image.setdefault(sample.image, []).append(sample)
    splits, _ = assign(list(by_image), find_lists(tree), tree.root)
    return {
        split: [sample for image in images for sample in by_image.get(image, [])]
        for split, images in splits.items()
    }


def _repeated(samples: Sequence[Sample]) -> list[Problem]:
    first: dict[File, Sample] = {}
    return [
        Problem(
            "error",
            str(sample.label_file),
            None,
            f"{sample.image.path} is already an image of {first[sample.image].label_file}. "
            "List each image once, or choose one file with data.labels.",
        )
        for sample in samples
        if first.setdefault(sample.image, sample) is not sample
    ]


def _class_names(contents: Mapping[File, coco_json.Contents]) -> list[str]:
    """Matched by name between files. A parent of others, as Roboflow adds, counts only if used."""
    files = contents.values()
    used = {row.class_name for file in files for _, labels in file.images for row in labels.rows}
    unused_parents = {name for file in files for name in file.parents} - used
    return [name for file in files for name in file.class_names if name not in unused_parents]
