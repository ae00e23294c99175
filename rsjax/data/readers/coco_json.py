"""The images and objects of one COCO annotation file."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Any, NamedTuple, NotRequired

from pydantic import Field, TypeAdapter, ValidationError
from typing_extensions import TypedDict

from rsjax.data.readers.rows import (
    LARGEST_NUMBER,
    Labels,
    Place,
    Row,
    box_around,
    head,
    parse_each,
    read_labels,
)
from rsjax.errors import Problem, UserError
from rsjax.metrics.coco_files import (
    TRUTH_FORM,
    Annotation,
    Category,
    Id,
    explain,
    is_ignored,
    read_checked,
    refuse_repeated_ids,
)

_Coordinate = Annotated[float, Field(ge=-LARGEST_NUMBER, le=LARGEST_NUMBER)]
_SECTION = re.compile(r'"(images|annotations|categories)"\s*:\s*\[', re.IGNORECASE)


class _Image(TypedDict):
    id: Id
    file_name: Annotated[str, Field(min_length=1)]
    width: NotRequired[int | None]
    height: NotRequired[int | None]


class _Category(Category):
    supercategory: NotRequired[Any]


class _File(TypedDict):
    images: list[_Image]
    categories: list[_Category]
    annotations: list[Any]
    """Checked one at a time, so that a bad one spoils no other."""


_ANNOTATION = TypeAdapter(Annotation)
_PARTS: TypeAdapter[Any] = TypeAdapter(list[list[_Coordinate]])


class Contents(NamedTuple):
    images: list[tuple[str, Labels]]
    """Each with its `file_name`."""
    class_names: list[str]
    """In order of id."""
    parents: set[str]
    """Names that other categories give as their `supercategory`."""
    problems: list[Problem]


def recognises(path: Path) -> bool:
    return _SECTION.search(head(path, 2**20)) is not None


def read(path: Path) -> Contents:
    file = read_checked(path, _File, TRUTH_FORM)
    refuse_repeated_ids(file["images"], "image", path)
    refuse_repeated_ids(file["categories"], "category", path)
    categories = sorted(file["categories"], key=lambda item: _id_order(str(item["id"])))
    names = {str(c["id"]): (c.get("name") or "").strip() or str(c["id"]) for c in categories}
    by_image = defaultdict(list)
    for number, annotation in enumerate(file["annotations"], start=1):
        image_id = annotation.get("image_id") if isinstance(annotation, dict) else None
        by_image[str(image_id).removesuffix(".0")].append((number, annotation))

    def labels(image: _Image) -> Labels:
        annotations = by_image.pop(str(image["id"]), [])
        parse = partial(parse_each, items=annotations, parse=partial(_parse_annotation, names))
        width, height = image.get("width"), image.get("height")
        size = (width, height) if width and height else None
        return read_labels(path, parse)._replace(stated_size=size)

    images = [(image["file_name"], labels(image)) for image in file["images"]]
    problems = [
        Place(path, number).error(f"no image has the id {image_id}").problem
        for image_id, annotations in by_image.items()
        for number, _ in annotations
    ]
    parents = {
        str(c.get("supercategory")) for c in categories if c.get("supercategory") != c.get("name")
    }
    return Contents(images, list(names.values()), parents, problems)


def _id_order(id_: str) -> tuple[int, str]:
    return len(id_), id_


def _parse_annotation(names: Mapping[str, str], given: Any, place: Place) -> list[Row | Problem]:
    try:
        annotation = _ANNOTATION.validate_python(given)
    except ValidationError as errors:
        raise place.error(f"{errors.errors()[0]['loc'][0]}: {explain(errors)}") from None
    category = str(annotation["category_id"])
    if category not in names:
        raise place.error(f"unknown category id {category}", "Add it to the categories.")
    x, y, width, height = annotation["bbox"]
    if max(map(abs, annotation["bbox"])) > LARGEST_NUMBER:
        raise place.error(f"the bbox {given['bbox']} is too large to be in an image")
    row = Row(place.line, names[category], (x, y, x + width, y + height), is_ignored(annotation))
    try:
        return [row._replace(polygon=_polygon(given.get("segmentation"), row.box))]
    except UserError as error:
        return [row, place.problem("warning", f"{error}, so only the bbox is used.")]


def _polygon(segmentation: Any, box: Sequence[float]) -> list[float]:
    """The points of every part, in one outline. A run-length mask gives none."""
    if not segmentation or isinstance(segmentation, dict):
        return []
    try:
        flat = isinstance(segmentation, list) and not isinstance(segmentation[0], list)
        parts = _PARTS.validate_python([segmentation] if flat else segmentation)
    except ValidationError:
        raise UserError("the segmentation is not lists of numbers") from None
    points = [number for part in parts for number in part]
    if not points:
        return []
    if len(points) < 6 or any(len(part) % 2 for part in parts):
        raise UserError("the segmentation is not three or more x, y points")
    slack = 2 + max(box[2] - box[0], box[3] - box[1]) / 10
    if any(abs(a - b) > slack for a, b in zip(box_around(points), box, strict=True)):
        raise UserError("the segmentation does not fit the bbox, read as [x, y, width, height]")
    return points
