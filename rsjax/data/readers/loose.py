"""A user's folder with one label file for each image, wherever the two are kept."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from rsjax.config import DataConfig
from rsjax.data.readers.assemble import Classes, make_record
from rsjax.data.readers.matching import pair
from rsjax.data.readers.modalities import Modalities, separate
from rsjax.data.readers.rows import Labels, Parser, read_labels
from rsjax.data.readers.splits import assign, empty_lists, find_lists, in_no_split, is_list, settle
from rsjax.data.readers.tree import CONTENT_WORDS, File, Tree, left_out, nothing_found
from rsjax.data.records import Dataset, Record
from rsjax.errors import Problem
from rsjax.progress import progress

CLASS_LISTS = ("classes", "labels", "_classes", "predefined_classes")
"""The stems of text files that name classes."""


class Format(NamedTuple):
    description: str
    suffix: str
    recognises: Callable[[Path], bool]
    parse: Parser
    class_names: Callable[[set[str]], Iterable[str]] = sorted
    """From the names that occur."""
    normalised: bool = False


class Sample(NamedTuple):
    image: File
    label_file: Path | None
    labels: Labels


def read(
    config: DataConfig,
    tree: Tree,
    form: Format,
    declared: Mapping[str, Sequence[Path]] | None = None,
) -> Dataset:
    """`declared` gives splits their folders and lists, where a file says which they are."""
    modalities = separate(config, tree.images, label_candidates(tree, form.suffix))
    label_files = pair(modalities.images, modalities.labels)
    orphans, strangers = _without_images(modalities.labels, label_files, form)
    neighbours = {file.folders: image for image, file in label_files.items()}
    label_files |= {_absent_image(file, neighbours.get(file.folders)): file for file in orphans}
    if not label_files:
        raise nothing_found(tree, form.description)
    images = list(dict.fromkeys([*modalities.images, *label_files]))
    declared = declared or find_lists(tree)
    assigned, named = assign(images, declared, tree.root, label_files)

    # Masks, previews and unlabelled test images must not pass for background.
    labelled_folders = {image.folders for image in label_files}
    splits, unlabelled = {}, []
    for split, members in assigned.items():
        trusted = named if any(image in label_files for image in members) else set()
        splits[split] = [i for i in members if i.folders in labelled_folders or i in trusted]
        unlabelled += [i for i in members if i.folders not in labelled_folders and i not in trusted]
    settled, rest = settle(splits, tree.root)

    def sample(image: File) -> Sample:
        if image not in label_files:
            return Sample(image, None, Labels())
        path = Path(label_files[image].path)
        return Sample(image, path, read_labels(path, form.parse))

    samples = {
        split: [sample(image) for image in progress("Reading labels", members)]
        for split, members in settled.items()
    }
    occurring = {row.class_name for s in samples.values() for i in s for row in i.labels.rows}
    problems = [
        *left_out(strangers, "having no image and no labels of this format", harmless=True),
        *left_out(unlabelled, "since no image in the folder has a label file"),
        *empty_lists(declared),
        *in_no_split(label_files.get(image, image) for image in rest),
    ]
    class_names = form.class_names(occurring)
    return make_dataset(samples, class_names, modalities, problems, normalised=form.normalised)


def make_dataset(
    samples: Mapping[str, Sequence[Sample]],
    class_names: Iterable[str],
    modalities: Modalities,
    problems: Sequence[Problem],
    *,
    normalised: bool = False,
) -> Dataset:
    classes = Classes(class_names)
    images = {sample.image for members in samples.values() for sample in members}
    namesakes = Counter(image.stem for image in images)

    neighbours = {image.folders: second for image, second in modalities.partners.items()}

    def record(sample: Sample) -> Record:
        image, label_file, labels = sample
        name = image.stem if namesakes[image.stem] == 1 else "/".join((*image.folders, image.stem))
        pixels = modalities.pixels(image, neighbours.get(image.folders))
        return make_record(name, pixels, label_file, labels, classes, normalised=normalised)

    problems = [*problems, *modalities.problems, *classes.lookalikes()]
    if not modalities.images:
        message = "There are labels but no images. Name their folder with data.images."
        problems.append(Problem("warning", "", None, message))
    splits = {split: tuple(map(record, members)) for split, members in samples.items()}
    return Dataset(classes.names, None, splits, problems=tuple(problems))


def label_candidates(tree: Tree, suffix: str) -> list[File]:
    """Files of that kind, less lists and the like, unless an image has the same name."""
    image_keys = {image.key for image in tree.images}

    def is_other(file: File) -> bool:
        named = file.key in CLASS_LISTS or file.key.startswith(("readme", "license"))
        return (
            named or is_list(file) or "imagesets" in file.folders
        ) and file.key not in image_keys

    return [file for file in tree.labels if file.suffix == suffix and not is_other(file)]


def _without_images(
    files: Sequence[File], pairs: Mapping[File, File], form: Format
) -> tuple[list[File], list[File]]:
    """Of the files that no image has: those that are labels, and those that are not."""
    paired = set(pairs.values())
    orphans: list[File] = []
    strangers: list[File] = []
    for file in files:
        if file not in paired:
            in_label_folder = not CONTENT_WORDS.isdisjoint(file.folders) and file.key[-4:] != ".aux"
            is_label = in_label_folder or form.recognises(Path(file.path))
            (orphans if is_label else strangers).append(file)
    return orphans, strangers


def _absent_image(label: File, neighbour: File | None) -> File:
    """Where a label file's image would be, going by that of another in its folder."""
    example = neighbour or label._replace(suffix=".jpg")
    path = os.path.join(os.path.dirname(example.path), label.stem + example.suffix)
    return label._replace(path=path, folders=example.folders, suffix=example.suffix)
