"""What a user hands to `predict`: a file or an array, and perhaps a second one for IR."""

import dataclasses
import os
from pathlib import Path

import numpy as np
from PIL import Image

from rsjax.data.images import is_windowed, read_header, read_image
from rsjax.data.intake import Intake, Opened
from rsjax.data.pictures import Part, Picture, from_array, is_grey, part_name
from rsjax.data.records import Computed, Header
from rsjax.errors import UserError
from rsjax.structs import IR, RGB

ImageLike = np.ndarray | str | os.PathLike[str]

_USUAL_ROLES = {1: ("grey",), 3: RGB, 4: RGB + IR}


def open_input(intake: Intake, image: ImageLike, ir: ImageLike | None = None) -> Opened:
    own = intake.bands if ir is None else tuple(b for b in intake.bands if not b.startswith(IR))
    if ir is not None and own == intake.bands and not intake.choice:
        raise UserError("This model was trained without IR. Leave the IR image out.")
    first = _part(image, own, as_one_band=len(own) == 1 and own[0] not in RGB)
    if not isinstance(image, str | os.PathLike) and first[1].bands == own:
        intake = dataclasses.replace(intake, choice=())  # It holds the chosen bands already.
    if ir is None:
        return intake.open(Picture((first[0],), (first[1],)))
    one_band = len(intake.bands) - len(own) == 1 and not intake.choice
    second = _part(ir, (), as_one_band=one_band)
    if one_band and len(second[1].bands) > 1:
        raise UserError(
            f"{part_name(second[0])} is in colour, but IR is one band. Are the two swapped?"
        )
    return intake.open(Picture((first[0], second[0]), (first[1], second[1])))


def _part(image: ImageLike, roles: tuple[str, ...], *, as_one_band: bool) -> tuple[Part, Header]:
    """With `as_one_band`, three equal channels count as one: many programs save IR so."""
    if isinstance(image, str | os.PathLike):
        path = Path(image).expanduser()
        if is_windowed(path):
            return path, read_header(path)
        header, raster = read_image(path)
        part = Computed(str(path), header, lambda: raster)
    elif isinstance(image, Image.Image):
        raise UserError("Pass the file's path, so that its depth, alpha and orientation are known.")
    else:
        part = _array_part(np.asarray(image), roles)
    pixels = part.read().pixels
    if as_one_band and pixels.shape[2] > 1 and is_grey(pixels):
        part = from_array(pixels[..., :1], _USUAL_ROLES[1], part.key)
    return part, part.header


def _array_part(array: np.ndarray, roles: tuple[str, ...]) -> Computed:
    name = f"the array of shape {array.shape}"
    if array.dtype.kind not in "uif" or array.ndim not in (2, 3) or array.size == 0:
        raise UserError(f"An image holds numbers, as (height, width, bands), and {name} does not.")
    pixels = np.atleast_3d(array)
    count = pixels.shape[2]
    if count != len(roles):
        if len(pixels) == len(roles) and array.ndim == 3:
            raise UserError(f"Bands come last, and {name} seems to have them first. Transpose it.")
        roles = _USUAL_ROLES.get(count) or tuple(f"band_{n + 1}" for n in range(count))
    return from_array(pixels, roles, name)
