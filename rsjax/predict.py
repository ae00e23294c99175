"""From image files to a file of detections."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from rsjax.data.images import IMAGE_SUFFIXES
from rsjax.data.readers.matching import INFRARED_WORDS, VISIBLE_WORDS
from rsjax.errors import UserError
from rsjax.files import write_atomically, write_json
from rsjax.inference.inputs import open_input
from rsjax.inference.model import Model
from rsjax.ops.boxes import sides
from rsjax.progress import log, progress
from rsjax.report.pictures import draw, encode
from rsjax.structs import IR, RGB, Found

_INFRARED = re.compile(f"[_-]({'|'.join(INFRARED_WORDS)})$", re.IGNORECASE)
_MODALITY = re.compile(f"[_-]({'|'.join([*VISIBLE_WORDS, *INFRARED_WORDS])})$", re.IGNORECASE)
_LONGEST_PICTURE = 4096


class Input(NamedTuple):
    image: Path
    ir: Path | None


def find_inputs(path: Path, ir: Path | None, bands: Sequence[str]) -> list[Input]:
    """Images by name. In folders, `a.png` pairs with `a.tif`, and `a_co.png` with `a_ir.png`."""
    if not path.is_dir():
        return [Input(path, ir)]
    files = _images_in(path)
    colour = [file for file in files if not _is_ir(file)]
    if not colour and set(RGB) <= set(bands):
        raise UserError(f"Every image in {path} is named as IR, and the model reads RGB.")
    if ir is None and (bands == IR or not colour):
        return [Input(file, None) for file in [f for f in files if _is_ir(f)] or files]
    if ir is None and (IR[0] not in bands or colour == files):
        if skipped := len(files) - len(colour):
            log.info(f"Skipping {skipped} images named as IR, since the model reads no IR.")
        return [Input(file, None) for file in colour]

    shared = ir is None or (ir.exists() and ir.samefile(path))
    partners: dict[str, Path] = {}
    for file in [f for f in files if _is_ir(f)] if ir is None or shared else _images_in(ir):
        if partners.setdefault(_pair_name(file), file) != file:
            raise UserError(f"{file} and {partners[_pair_name(file)]} pair with the same image.")
    for file in colour:
        if _pair_name(file) not in partners:
            raise UserError(f"{file} has no IR image of the same name in {ir or path}.")
    return [Input(file, partners[_pair_name(file)]) for file in colour]


def predict_to_file(model: Model, inputs: Sequence[Input], output: Path, threshold: float) -> None:
    _check(inputs, output)
    stream = model.predict_many(inputs, threshold=threshold)
    found = list(progress("Predicting", stream, total=len(inputs)))
    if output.suffix.lower() == ".json":
        rows = [
            row
            for index, (source, boxes) in enumerate(zip(inputs, found, strict=True))
            for row in _coco_rows(index + 1, source.image.name, boxes, model.class_names)
        ]
        write_json(output, rows, indent=None)
    else:
        image = open_input(model.intake, *inputs[0])
        side = min(max(image.size), _LONGEST_PICTURE)
        picture = draw(image.read((0, 0, *image.size)), found[0], model.class_names, side)
        write_atomically(output, encode(picture, "PNG"))
    total = sum(len(boxes.scores) for boxes in found)
    log.info(f"Wrote {total} detections in {len(inputs)} images to {output}.")


def _check(inputs: Sequence[Input], output: Path) -> None:
    if output.suffix.lower() not in (".json", ".png"):
        raise UserError(f"Cannot write {output}: its suffix must be .json or .png.")
    if output.suffix.lower() == ".png" and len(inputs) > 1:
        raise UserError(f"A .png shows one image, and there are {len(inputs)}. Write a .json.")
    for image, ir in inputs:
        if absent := [path for path in (image, ir) if path and not path.is_file()]:
            raise UserError(f"There is no image at {absent[0]}.")
        if output.exists() and any(path and output.samefile(path) for path in (image, ir)):
            raise UserError(f"{output} is an input, and would be overwritten. Pick another name.")


def _coco_rows(
    image_id: int, file_name: str, found: Found, class_names: Sequence[str]
) -> list[dict[str, Any]]:
    corners, sizes = found.boxes[:, :2].tolist(), sides(found.boxes).tolist()
    return [
        {
            "image_id": image_id,
            "file_name": file_name,
            "category_id": label + 1,
            "category_name": class_names[label],
            "bbox": [round(value, 3) for value in corner + size],
            "score": round(score, 6),
        }
        for corner, size, score, label in zip(
            corners, sizes, found.scores.tolist(), found.labels.tolist(), strict=True
        )
    ]


def _images_in(folder: Path) -> list[Path]:
    if not folder.is_dir():
        raise UserError(f"{folder} is not a folder, as it must be when --input is one.")
    visible = [file for file in folder.iterdir() if not file.name.startswith(".")]
    if inner := sum(file.is_dir() for file in visible):
        log.info(f"Folders inside {folder} are not read: {inner}.")
    files = sorted(file for file in visible if file.suffix.lower() in IMAGE_SUFFIXES)
    if not files:
        raise UserError(f"{folder} has no file that ends in {', '.join(IMAGE_SUFFIXES)}.")
    return files


def _is_ir(file: Path) -> bool:
    return bool(_INFRARED.search(file.stem))


def _pair_name(file: Path) -> str:
    return _MODALITY.sub("", file.stem).casefold()
