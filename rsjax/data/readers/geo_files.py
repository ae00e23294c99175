"""Which of a user's layers hold objects, and which hold the areas that are fully labelled."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from rsjax.config import DataConfig
from rsjax.data.readers.folders import abridged
from rsjax.data.readers.geo_layers import Layer, list_layers
from rsjax.data.readers.tree import File, Tree, candidates, nothing_found, walk
from rsjax.errors import UserError, suggest

_SUFFIXES = (".geojson", ".gpkg", ".shp")
_AREA_WORDS = ("area", "aoi", "roi", "extent", "boundary", "coverage", "area of interest")


def find_layers(config: DataConfig, tree: Tree) -> tuple[list[Layer], list[Layer]]:
    """The layers of objects, and those of areas."""
    layers = _layers(tree.labels)
    areas = [] if config.areas is None else _area_layers(config, config.areas, layers)
    taken = {(os.path.realpath(area.path), area.name) for area in areas}
    layers = [one for one in layers if (os.path.realpath(one.path), one.name) not in taken]
    if not layers:
        raise nothing_found(tree, "labels in .geojson, .gpkg or .shp files")
    if config.layer is not None:
        return _named(layers, "layer", config.layer), areas
    one_file_named = config.labels is not None and len(tree.labels) == 1
    for layer in layers:
        if _named_as_areas(layer.name) and not (one_file_named and len(layers) == 1):
            raise unnamed_areas(layer, "by its name")
    _require_one_each(layers, "Choose with --config.data.layer=NAME.")
    return layers, areas


def unnamed_areas(layer: Layer, evidence: str) -> UserError:
    value = layer.path if layer.name == layer.path.stem else layer.name
    return UserError(
        f"{layer} seems to hold areas and not objects, going {evidence}. If it shows where "
        f"labelling is complete, pass --config.data.areas={value}. Otherwise name the labels "
        "with data.labels or data.layer."
    )


def _layers(files: Sequence[File]) -> list[Layer]:
    chosen = [file for file in files if file.suffix in _SUFFIXES or _is_geojson(file)]
    return [layer for file in chosen for layer in list_layers(Path(file.path))]


def _is_geojson(file: File) -> bool:
    if file.suffix != ".json" or not os.access(file.path, os.R_OK):
        return False
    with open(file.path, "rb") as content:
        start = content.read(4096)
    return b'"FeatureCollection"' in start or b'"features"' in start


def _area_layers(config: DataConfig, value: str, layers: Sequence[Layer]) -> list[Layer]:
    for path in candidates(config, value):
        if found := _layers(walk(path)):
            _require_one_each(found, "Set data.areas to the name of a layer of the label file.")
            return found
    return _named(layers, "areas", value)


def _named(layers: Sequence[Layer], key: str, name: str) -> list[Layer]:
    names = list(dict.fromkeys(layer.name for layer in layers))
    if name not in names:
        raise UserError(
            f"data.{key} is {name}, which was not found. The layers are {abridged(names, 12)}. "
            + suggest(name, names)
        )
    return [layer for layer in layers if layer.name == name]


def _require_one_each(layers: Sequence[Layer], fix: str) -> None:
    for path, count in Counter(layer.path for layer in layers).items():
        if count > 1:
            names = [layer.name for layer in layers if layer.path == path]
            raise UserError(f"{path} has {count} layers: {abridged(names, 12)}. {fix}")


def _named_as_areas(name: str) -> bool:
    """`labelled_areas` is, but `area_1` and `AOI_2_img1` name the labels of a place."""
    spaced = " " + name.casefold().replace("_", " ").replace("-", " ")
    return spaced.removesuffix("s").endswith(tuple(f" {word}" for word in _AREA_WORDS))
