"""Ordinary image files as 8-bit arrays, in their stored orientation."""

import contextlib
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from jaxtyping import UInt8
from PIL import Image, ImageMode

from rsjax.errors import UserError

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".webp")
MOST_PIXELS = 30_000**2

Pixels = UInt8[np.ndarray, "h w bands"]

# Aerial scenes pass Pillow's own limit. It warns at this figure, and refuses at twice it.
Image.MAX_IMAGE_PIXELS = MOST_PIXELS // 2
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path) as image:
            # Pillow opens 16-bit colour as 8-bit; only the decoder's arguments tell.
            deep = any(";16" in str(tile[3]) for tile in image.tile)
            if deep or np.dtype(ImageMode.getmode(image.mode).typestr).itemsize > 1:
                raise UserError(
                    f"{path} has more than 8 bits a band, and reading it would lose them. "
                    "Scale it to 8 bits first."
                )
            yield image
    except Image.DecompressionBombError:
        raise UserError(f"{path} has over {MOST_PIXELS:,} pixels. Cut it into parts.") from None
    except FileNotFoundError:
        raise UserError(f"There is no image at {path}.") from None
    except (OSError, SyntaxError, ValueError) as error:
        raise UserError(f"Cannot read the image {path}: {error}. Replace the file.") from None


def image_size(path: Path) -> tuple[int, int]:
    """Width and height, from the header alone."""
    with _opened(path) as image:
        return image.size


def read_image(path: Path, bands: int | None = None) -> Pixels:
    """The image as 1 or 3 bands, or as it is stored. Alpha that hides nothing is not a band."""
    with _opened(path) as image:
        if bands is None and image.mode == "RGBA" and image.getextrema()[3] != (255, 255):
            return np.asarray(image)
        grey = bands == 1 or (bands is None and Image.getmodebase(image.mode) == "L")
        return np.atleast_3d(np.asarray(image.convert("L" if grey else "RGB")))


def require_same_size(
    rgb: object, rgb_size: tuple[int, ...], ir: object, ir_size: tuple[int, ...]
) -> None:
    if rgb_size != ir_size:
        raise UserError(
            f"{rgb} is {rgb_size[0]}×{rgb_size[1]} pixels, but {ir} is {ir_size[0]}×{ir_size[1]}. "
            "RGB and IR must be aligned pixel for pixel."
        )


def resize(pixels: Pixels, size: tuple[int, int]) -> Pixels:
    """Bilinear, after averaging whole blocks: half the size is exactly a 2×2 mean."""
    if size == pixels.shape[1::-1]:
        return pixels
    # One band at a time, or Pillow would take a fourth for alpha and multiply by it.
    bands = (Image.fromarray(band) for band in np.moveaxis(pixels, -1, 0))
    return np.dstack([b.resize(size, Image.Resampling.BILINEAR, reducing_gap=1) for b in bands])
