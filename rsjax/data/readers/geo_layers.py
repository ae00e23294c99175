"""Layers of features from GeoJSON, GeoPackage and shapefiles, and which of them hold labels."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyogrio
import pyogrio.raw
import shapely
import shapely.geometry
from pyogrio.errors import DataLayerError, DataSourceError
from rasterio.crs import CRS
from rasterio.errors import CRSError

from rsjax.data.readers.folders import abridged
from rsjax.errors import Problem, UserError, suggest
from rsjax.files import read_json

GEOJSON_SUFFIXES = (".geojson", ".json")
# GDAL picks its driver by content, and a file in some of its formats can point to any address.
_STARTS = {".gpkg": b"SQLite format 3\0", ".shp": b"\0\0\x27\x0a"}
_CRS_NAME = re.compile(r"(EPSG|ESRI|OGC)[:/](?:[\d.]*[:/])?(\w+)$", re.IGNORECASE)
_POLYGONAL = (shapely.GeometryType.POLYGON, shapely.GeometryType.MULTIPOLYGON)


class Layer(NamedTuple):
    path: Path
    name: str

    @property
    def is_geojson(self) -> bool:
        return self.path.suffix.lower() in GEOJSON_SUFFIXES

    def __str__(self) -> str:
        return str(self.path) + ("" if self.name == self.path.stem else f" (layer {self.name})")


class Features(NamedTuple):
    layer: Layer
    shapes: np.ndarray
    """A polygon or multipolygon for each feature, or None for one that `problems` names."""
    fields: dict[str, Sequence[Any]]
    crs: CRS | None
    problems: list[Problem]


def list_layers(path: Path) -> list[Layer]:
    """Those with geometry, which leaves out tables such as QGIS's `layer_styles`."""
    if path.suffix.lower() in GEOJSON_SUFFIXES:
        return [Layer(path, path.stem)]
    with _through_gdal(path) as source:
        return [Layer(path, name) for name, kind in pyogrio.list_layers(source) if kind]


def read_features(layer: Layer) -> Features:
    features = _read_geojson(layer) if layer.is_geojson else _read_with_gdal(layer)
    shapes, problems = features.shapes, features.problems
    coordinates, owners = shapely.get_coordinates(shapes, return_index=True)
    for row in np.unique(owners[~np.isfinite(coordinates).all(axis=1)]):
        problems.append(_unreadable(layer, int(row) + 1, "a coordinate is not finite"))
    unusable = ~np.isin(shapely.get_type_id(shapes), _POLYGONAL) | shapely.is_empty(shapes)
    unreadable = {problem.line - 1 for problem in problems if problem.line}
    for row in sorted(set(np.flatnonzero(unusable).tolist()) - unreadable):
        shape = shapes[row]
        what = f"is a {shape.geom_type}, not a polygon," if shape else "has no geometry,"
        message = f"feature {row + 1} {what} and is left out."
        problems.append(Problem("warning", str(layer.path), row + 1, message))
    shapes[unusable] = shapes[list(unreadable)] = None
    return features


def feature_classes(features: Features, field: str) -> list[str | None]:
    """None for a feature whose class is null or blank."""
    if not len(features.shapes):
        return []
    if field not in features.fields:
        raise UserError(
            f"data.class_field={field} is not a field of {features.layer}, which has "
            f"{abridged(list(features.fields), 12)}. {suggest(field, features.fields)}".strip()
        )
    return [_class_name(value) for value in features.fields[field]]


def class_like_fields(features: Features) -> list[str]:
    """Fields that are named as classes are, or that repeat a few words."""

    def looks_so(field: str, values: Sequence[Any]) -> bool:
        if re.search("class|label|categor|species|^type|^kind", field, re.IGNORECASE):
            return any(map(_class_name, values))
        words = [value for value in values if isinstance(value, str) and value.strip()]
        return 2 * len(words) > len(values) and 1 < len(set(words)) <= min(len(words) / 2, 100)

    return [field for field, values in features.fields.items() if looks_so(field, values)]


def _class_name(value: Any) -> str | None:
    if value is None or value != value:
        return None
    # A column of whole numbers arrives as floats once it has a null.
    whole = isinstance(value, float) and value.is_integer()
    return str(int(value) if whole else value).strip() or None


def _unreadable(layer: Layer, number: int, cause: object) -> Problem:
    message = f"the geometry of feature {number} cannot be read ({cause}). Correct or delete it."
    return Problem("error", str(layer.path), number, message)


@contextlib.contextmanager
def _through_gdal(path: Path) -> Iterator[Path]:
    try:
        with path.open("rb") as file:
            start, suffix = file.read(28), path.suffix.lower()
        if not start.startswith(_STARTS[suffix]):
            raise UserError(f"{path} is not the {suffix} file that its name says. Save it again.")
        # GDAL would give the lost features no geometry. The length is in 16-bit words.
        if suffix == ".shp" and path.stat().st_size < 2 * int.from_bytes(start[24:]):
            raise UserError(f"{path} is cut short. Copy it again.")
        yield path.absolute()
    except (OSError, DataSourceError, DataLayerError, CRSError, UnicodeDecodeError) as error:
        raise UserError(f"Cannot read {path}: {str(error).rstrip('.')}. Save it again.") from None


def _read_with_gdal(layer: Layer) -> Features:
    with _through_gdal(layer.path) as source:
        facts, _, wkb, columns = pyogrio.raw.read(source, layer=layer.name, force_2d=True)
        crs = CRS.from_user_input(facts["crs"]) if facts["crs"] else None
    fields = {name: column.tolist() for name, column in zip(facts["fields"], columns, strict=True)}
    # A GeoPackage with no CRS names one that is "undefined".
    known = crs and "undefined" not in facts["crs"][:40].lower()
    return Features(layer, shapely.from_wkb(wkb, "fix"), fields, crs if known else None, [])


def _read_geojson(layer: Layer) -> Features:
    """Not through GDAL, which hides a missing `crs`, follows a linked one and skips bad rows."""
    content = read_json(layer.path)
    match content:
        case {"features": list(rows)}:
            pass
        case {"type": "Feature"}:
            rows = [content]
        case _:
            raise UserError(f"{layer.path} is not GeoJSON: it has no list of `features`.")
    shapes, problems = np.full(len(rows), None), []
    properties: list[dict[str, Any]] = [{}] * len(rows)
    for index, row in enumerate(rows):
        try:
            properties[index] = dict(row.get("properties") or {})
            if row["geometry"] is not None:
                shapes[index] = shapely.force_2d(shapely.geometry.shape(row["geometry"]))
        except (
            AttributeError,
            LookupError,
            OverflowError,
            TypeError,
            ValueError,
            shapely.errors.ShapelyError,
        ) as error:
            cause = f"no {error}" if isinstance(error, KeyError) else error
            problems.append(_unreadable(layer, index + 1, cause))
    names = dict.fromkeys(name for row in properties for name in row)
    fields: dict[str, Sequence[Any]] = {n: [row.get(n) for row in properties] for n in names}
    return Features(layer, shapes, fields, _geojson_crs(content.get("crs"), layer.path), problems)


def _geojson_crs(member: Any, path: Path) -> CRS | None:
    match member:
        case None:
            return None
        case {"properties": {"name": str(name)}} if found := _CRS_NAME.search(name.strip()):
            with contextlib.suppress(CRSError, ValueError):
                return CRS.from_authority(found[1].upper(), found[2])
    raise UserError(
        f"{path} has a `crs` that names no known code: {str(member)[:100]}. "
        "Name one such as EPSG:32616, or remove it if the labels are in the rasters' CRS."
    )
