"""GeoTIFF scenes with GeoJSON, GeoPackage or shapefile labels, matched by footprint."""

import dataclasses
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rsjax.config import DataConfig
from rsjax.data.extras import needs_geo
from rsjax.data.readers.assemble import Classes
from rsjax.data.readers.folders import abridged
from rsjax.data.readers.modalities import separate
from rsjax.data.readers.splits import assign, in_no_split, settle
from rsjax.data.readers.tree import File, nothing_found, search, with_suffix
from rsjax.data.records import Dataset, Record
from rsjax.errors import Problem, UserError
from rsjax.progress import progress
from rsjax.structs import Objects

with needs_geo("This data set is georeferenced"):
    import shapely

    from rsjax.data.rasters import LONLAT
    from rsjax.data.readers import geo_layers
    from rsjax.data.readers.geo_files import find_layers, unnamed_areas
    from rsjax.data.readers.geo_layers import Features, Layer
    from rsjax.data.readers.geo_shapes import Atlas, Grid, outline, padded, read_grid

_ONLY_CLASS = "object"


class _Placed(NamedTuple):
    """A feature, in the pixels of one raster."""

    layer: Layer
    number: int
    class_name: str | None
    box: tuple[float, ...]
    outline: np.ndarray


def read(config: DataConfig) -> Dataset:
    tree = search(config)
    rasters = with_suffix(tree.images, (".tif", ".tiff"))
    if not rasters:
        raise nothing_found(tree, "GeoTIFF scenes (.tif)")
    layers, area_layers = find_layers(config, tree)
    modalities = separate(config, rasters, [])
    splits, rest = settle(assign(modalities.images, {}, tree.root)[0], tree.root)
    grids, unplaced = _grids(modalities.images)
    atlas = Atlas(list(grids.values()))

    placed, problems = _place(layers, atlas, config.class_field)
    if config.labels is None and len(layers) > 1:
        _refuse_areas(placed)
    areas, area_problems = _areas(area_layers, atlas)
    names = {row.class_name for rows in placed for row in rows if row.class_name is not None}
    # Codes sort as numbers do.
    classes = Classes(sorted(names, key=lambda name: name.zfill(20) if name.isdigit() else name))
    stems = Counter(file.stem for file in modalities.images)
    neighbours = {first.folders: second for first, second in modalities.partners.items()}
    contents = dict(zip(grids, zip(placed, areas, strict=True), strict=True))

    records = {}
    for file in modalities.images:
        rows, area = contents.get(file, ([], None))
        name = file.stem if stems[file.stem] == 1 else "/".join((*file.folders, file.stem))
        pixels = modalities.pixels(file, neighbours.get(file.folders))
        record = _record(name, pixels, rows, classes, layers)
        broken = (unplaced[file],) if file in unplaced else ()
        records[file] = dataclasses.replace(record, area=area, problems=record.problems + broken)
    problems += [*area_problems, *classes.lookalikes(), *modalities.problems, *in_no_split(rest)]
    by_split = {split: tuple(records[file] for file in files) for split, files in splits.items()}
    return Dataset(classes.names, None, by_split, problems=tuple(problems))


def _grids(files: Sequence[File]) -> tuple[dict[File, Grid], dict[File, Problem]]:
    """Where each raster is, or why that is unknown."""
    grids, problems = {}, {}
    for file in progress("Reading rasters", files):
        try:
            grids[file] = read_grid(Path(file.path))
        except UserError as error:
            problems[file] = Problem("error", file.path, None, str(error))
    if not grids:
        raise UserError(problems[files[0]].message)
    return grids, problems


def _located(layer: Layer, atlas: Atlas) -> Features:
    """The layer's features, with a CRS."""
    features = geo_layers.read_features(layer)
    if features.crs is not None:
        return features
    crs = atlas.infer_crs(features)
    if crs != LONLAT or not layer.is_geojson:
        message = f"it states no CRS, and is read in {crs.to_string()[:60]} to fit the rasters."
        features.problems.append(Problem("note", str(layer.path), None, message))
    return features._replace(crs=crs)


def _place(
    layers: Sequence[Layer], atlas: Atlas, class_field: str | None
) -> tuple[list[list[_Placed]], list[Problem]]:
    placed: list[list[_Placed]] = [[] for _ in range(len(atlas))]
    problems, likely_fields = [], set()
    for layer in progress("Reading labels", layers):
        features = _located(layer, atlas)
        problems += features.problems
        if class_field is None:
            names: Sequence[str | None] = [_ONLY_CLASS] * len(features.shapes)
            likely_fields.update(geo_layers.class_like_fields(features))
        else:
            names = geo_layers.feature_classes(features, class_field)
        homeless = ~shapely.is_missing(features.shapes)
        for raster, rows, shapes in atlas.objects(features.shapes, features.crs):
            homeless[rows] = False
            boxes = shapely.bounds(shapes).tolist()
            placed[raster] += [
                _Placed(layer, row + 1, names[row], tuple(box), outline(shape))
                for row, box, shape in zip(rows.tolist(), boxes, shapes, strict=True)
            ]
        for number in (np.flatnonzero(homeless) + 1).tolist():
            message = f"feature {number} lies on no raster, and is left out."
            problems.append(Problem("warning", str(layer.path), number, message))
    if not any(placed):
        causes = [problem for problem in problems if problem.line]
        raise UserError(
            f"No polygon of {abridged([str(layer) for layer in layers])} lies on a raster. Check "
            "that they show the same place in a GIS." + (f" {causes[0]}" if causes else "")
        )
    if likely_fields:
        message = (
            f"All features are of one class, {_ONLY_CLASS}. To take classes from a field such as "
            f"{abridged(sorted(likely_fields))}, pass --config.data.class_field=NAME."
        )
        problems.append(Problem("note", "", None, message))
    return placed, problems


def _refuse_areas(placed: Sequence[Sequence[_Placed]]) -> None:
    """Stops at a layer most of whose polygons surround several objects of other layers."""
    surrounding: Counter[Layer] = Counter()
    for rows in placed:
        if len({row.layer for row in rows}) > 1:
            boxes = shapely.box(*np.transpose([row.box for row in rows]))
            pairs = shapely.STRtree(boxes).query(boxes, "contains_properly").T.tolist()
            held = Counter(
                outer for outer, inner in pairs if rows[outer].layer != rows[inner].layer
            )
            surrounding.update(rows[outer].layer for outer, count in held.items() if count > 2)
    totals = Counter(row.layer for rows in placed for row in rows)
    for layer, count in surrounding.items():
        if 2 * count >= totals[layer]:
            raise unnamed_areas(layer, "by the objects inside its polygons")


def _areas(
    layers: Sequence[Layer], atlas: Atlas
) -> tuple[Sequence[shapely.Geometry | None], list[Problem]]:
    if not layers:
        return [None] * len(atlas), []
    parts: list[list[shapely.Geometry]] = [[] for _ in range(len(atlas))]
    problems = []
    for layer in layers:
        features = _located(layer, atlas)
        problems += features.problems
        for raster, area in atlas.areas(features.shapes, features.crs):
            parts[raster].append(area)
    areas = [shapely.union_all(some) if some else shapely.Polygon() for some in parts]
    if all(area.is_empty for area in areas):
        raise UserError(f"No area of {layers[0]} lies on a raster. Check data.areas.")
    return areas, problems


def _record(
    name: str,
    pixels: tuple[Path, ...],
    placed: Sequence[_Placed],
    classes: Classes,
    layers: Sequence[Layer],
) -> Record:
    rows, labels, problems = [], [], []
    firsts: dict[tuple[object, ...], _Placed] = {}
    for row in placed:
        # One object can be in two files: those of overlapping scenes, or a layer and its export.
        first = firsts.setdefault((row.class_name, *map(round, row.box)), row)
        if row.class_name is None:
            message = f"feature {row.number} has no class. Fill it in, or delete the feature."
            problems.append(Problem("error", str(row.layer.path), row.number, message))
        elif first.layer != row.layer:
            message = f"feature {row.number} is also in {first.layer}, and is read once."
            problems.append(Problem("warning", str(row.layer.path), row.number, message))
        else:
            rows.append(row)
            labels.append(classes.label(row.class_name))
    objects = Objects(
        np.array([row.box for row in rows], np.float32).reshape(-1, 4),
        np.array(labels, np.int32),
        np.zeros(len(rows), bool),
        padded([row.outline for row in rows]) if rows else None,
        np.array([row.number for row in rows], np.int32),
    )
    files = Counter(row.layer.path for row in rows)
    only_file = layers[0].path if len(layers) == 1 else None
    label_file = max(files, key=files.__getitem__, default=only_file)
    return Record(name, pixels, objects, label_file, tuple(problems))
