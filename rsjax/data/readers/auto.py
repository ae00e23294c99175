"""Tells a set's layout from its files, and hands it to that layout's reader."""

import itertools
import os
from collections.abc import Callable, Iterable
from pathlib import Path

from rsjax.config import DataConfig
from rsjax.data.readers import coco, dota_text, read_dataset, voc_xml, yolo_text
from rsjax.data.readers.folders import name_key
from rsjax.data.readers.loose import label_candidates
from rsjax.data.readers.tree import File, Tree, nothing_found, search, with_suffix
from rsjax.data.records import Dataset
from rsjax.errors import UserError
from rsjax.progress import log

_BENCHMARK_FOLDERS = {
    "annotations1024": "vedai",
    "annotations512": "vedai",
    "positiveimageset": "nwpu",
    "jpegimagestrainval": "dior",
}
_VECTOR_SUFFIXES = (".geojson", ".gpkg", ".shp")
_RASTER_SUFFIXES = (".tif", ".tiff", ".vrt", ".jp2")
_TFDS_DEPTH = 3
"""Name, config and version."""
_SAMPLED_FILES = 100
"""In each folder."""
_EXPECTED = (
    "images with COCO (.json), YOLO or DOTA (.txt) or VOC (.xml) labels, rasters with .geojson, "
    ".gpkg or .shp labels, a TFDS set, or VEDAI, NWPU or DIOR"
)


def read(config: DataConfig) -> Dataset:
    name = detect(config)
    log.info(f"Reading {config.root or config.labels} as data.name={name}.")
    return read_dataset(config.model_copy(update={"name": name}))


def detect(config: DataConfig) -> str:
    if "://" in (config.root or ""):
        return "tfds"
    tree = search(config)
    found = _fixed_layouts(tree) if config.labels is None else {}
    if found.keys() <= {"tfds"}:  # Shards that were prepared into their own source may be stale.
        found |= _label_formats(tree, config)
    if not found:
        raise nothing_found(tree, _EXPECTED)
    if len(found) > 1:
        choices = " or ".join(f"{name} (going by {file.path})" for name, file in found.items())
        raise UserError(
            f"{tree.root} could be read as {choices}. Choose with --config.data.name=NAME."
        )
    return next(iter(found))


def _fixed_layouts(tree: Tree) -> dict[str, File]:
    """Each layout that is there, with a file that shows it."""
    tops = {file.folders[0]: file for file in tree.files if file.folders}
    found = {
        _BENCHMARK_FOLDERS[name_key(top)]: file
        for top, file in tops.items()
        if name_key(top) in _BENCHMARK_FOLDERS
    }
    for file in with_suffix(tree.files, [".json"]):
        if file.key == "dataset_info" and len(file.folders) <= _TFDS_DEPTH:
            found["tfds"] = file
    return found


def _label_formats(tree: Tree, config: DataConfig) -> dict[str, File]:
    texts = label_candidates(tree, ".txt")
    has_rasters = config.images is not None or with_suffix(tree.files, _RASTER_SUFFIXES)
    examples = {
        "coco": coco.annotation_files(tree),
        "yolo": _recognised(texts, yolo_text.recognises),
        "dota": _recognised(texts, dota_text.recognises),
        "voc": _recognised(label_candidates(tree, ".xml"), voc_xml.recognises),
        "geo": with_suffix(tree.labels, _VECTOR_SUFFIXES) if has_rasters else [],
    }
    return {name: file for name, files in examples.items() if (file := next(iter(files), None))}


def _recognised(files: Iterable[File], recognises: Callable[[Path], bool]) -> Iterable[File]:
    for _, neighbours in itertools.groupby(files, key=lambda file: file.folders):
        filled = (
            file for file in neighbours if os.path.isfile(file.path) and os.path.getsize(file.path)
        )
        sampled = itertools.islice(filled, _SAMPLED_FILES)
        yield from (file for file in sampled if recognises(Path(file.path)))
