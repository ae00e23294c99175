"""Prepared TFDS folders: those of `rsjax prepare`, and detection sets from the TFDS catalogue."""

import functools
import hashlib
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from etils import epath

from rsjax.config import DataConfig, Protocol
from rsjax.data import shards
from rsjax.data.images import read_header, read_image
from rsjax.data.readers.folders import abridged
from rsjax.data.records import Computed, Dataset, Raster, Record
from rsjax.data.staging import INFO, any_path, readable
from rsjax.errors import Problem, UserError
from rsjax.progress import progress
from rsjax.structs import Objects

_DEPTHS = ("*/", "*/*/", "*/*/*/")  # Down to name/config/version.
_PROTOCOLS: dict[str, tuple[Protocol, ...]] = {"voc/2007": ("voc07",), "voc/2012": ("voc12",)}
_Read = TypeVar("_Read")


def read(config: DataConfig) -> Dataset:
    if config.root is None:
        raise UserError("data.root is not set. Pass --config.data.root=DIR, a prepared folder.")
    try:
        folder = _prepared_folder(any_path(config.root))
        builder = shards.import_tfds().builder_from_directory(readable(folder))
    except UserError:
        raise
    except Exception as error:  # Each file system and parser behind TFDS has errors of its own.
        raise UserError(f"Cannot read {config.root} as a TFDS data set: {error}") from None
    name = builder.info.full_name.rpartition("/")[0]
    if getattr(builder.info.file_format, "value", None) != "array_record":
        raise UserError(
            f"{folder} is not in ArrayRecord format, and only TensorFlow reads TFRecord. Prepare "
            f"it again with: tfds build {name} --file_format=array_record --data_dir=NEW_DIR"
        )
    return shards.read_shards(builder) if name == shards.NAME else _read_catalogue(builder, name)


def _prepared_folder(root: epath.Path) -> epath.Path:
    if (root / INFO).exists():
        return root
    files = (file for depth in _DEPTHS for file in root.glob(depth + INFO))
    # TFDS writes into a folder of this name, and renames it when it is whole.
    prepared = sorted(file.parent for file in files if "incomplete" not in file.parent.name)
    if len(prepared) != 1:
        raise UserError(
            f"Expected one prepared TFDS data set (a folder with {INFO}) in {root}, but found "
            f"{abridged([str(folder) for folder in prepared])}. Set data.root to such a folder."
        )
    return prepared[0]


def _read_catalogue(builder: Any, name: str) -> Dataset:
    features = builder.info.features
    try:
        features["image"], features["objects"]["bbox"]
        class_names = tuple(features["objects"]["label"].names)
    except (KeyError, TypeError, AttributeError):
        raise UserError(
            f"{builder.data_dir} is not a detection set: it needs the features image, "
            f"objects/bbox and objects/label, and has {abridged(sorted(features))}."
        ) from None
    splits, problems = {}, []
    for split in builder.info.splits:
        records: tuple[Record, ...] = ()
        if split in ("train", "validation", "test"):
            examples = shards.Examples(builder, split)
            indices = progress("Reading labels", range(len(examples)))
            records = tuple(_record(examples, split, index) for index in indices)
        if split == "train" or any(len(record.objects.labels) for record in records):
            splits[split] = records
        else:
            why = "has no labels" if records else "is not train, validation or test"
            message = f"the split {split} {why}, and is left out."
            problems.append(Problem("note", str(builder.data_dir), None, message))
    return Dataset(class_names, None, splits, _PROTOCOLS.get(name, ()), True, tuple(problems))


def _record(examples: shards.Examples, split: str, index: int) -> Record:
    example = examples[index]
    names = example.get("image/filename")
    name = Path(names[0].decode()).stem if names else f"{split}_{index}"
    content, place = example["image"][0], f"{name} in {examples.place}"
    image = Computed(
        hashlib.sha256(content).hexdigest(),
        _as_file(read_header, content, place),
        functools.partial(_raster, examples, index, place),
    )
    boxes = np.array(example["objects/bbox"], np.float32).reshape(-1, 4)[:, [1, 0, 3, 2]]
    difficult = np.zeros(len(boxes), bool)
    for flag in example.keys() & {"objects/is_difficult", "objects/is_crowd"}:
        difficult |= np.array(example[flag], bool)
    objects = Objects(boxes, np.array(example["objects/label"], np.int32), difficult)
    return Record(name, image, objects, normalised=True)


def _raster(examples: shards.Examples, index: int, place: str) -> Raster:
    return _as_file(read_image, examples[index]["image"][0], place)[1]


def _as_file(read: Callable[[Path], _Read], content: bytes, place: str) -> _Read:
    """Through a file, so that depth, alpha and orientation follow the same rules as any image."""
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(content)
        try:
            return read(Path(file.name))
        except UserError as error:
            raise UserError(str(error).replace(file.name, place)) from None
