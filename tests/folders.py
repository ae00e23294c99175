"""Small data sets on disk, as users have them."""

import json

import numpy as np
import rasterio
from PIL import Image

UTM, EAST, NORTH = "EPSG:32633", 500_000, 5_000_000


def noise(seed, side=64, bands=3):
    return np.random.default_rng(seed).integers(256, size=(side, side, bands), dtype=np.uint8)


def write_yolo(root, name, pixels, rows="0 0.5 0.5 0.25 0.25\n", split=""):
    images, labels = root / split / "images", root / split / "labels"
    images.mkdir(parents=True, exist_ok=True), labels.mkdir(exist_ok=True)
    if pixels.dtype == np.uint8 and pixels.shape[2] == 3:
        Image.fromarray(pixels).save(images / f"{name}.png")
    else:
        write_raster(images / f"{name}.tif", pixels, east=1000 * len([*root.rglob("*.tif")]))
    if rows is not None:
        (labels / f"{name}.txt").write_text(rows)


def yolo_rows(boxes, labels, side):
    sized = np.hstack([(boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]]) / side
    return "".join(
        f"{label} {' '.join(map(str, box))}\n" for label, box in zip(labels, sized, strict=True)
    )


def write_raster(path, pixels, east=0, resolution=1.0, **profile):
    """Its top-left corner is `east` metres from a fixed point."""
    path.parent.mkdir(parents=True, exist_ok=True)
    height, width, count = pixels.shape
    transform = rasterio.Affine(resolution, 0, EAST + east, 0, -resolution, NORTH)
    with rasterio.open(
        path, "w", "GTiff", width, height, count, UTM, transform, pixels.dtype, **profile
    ) as file:
        file.write(np.moveaxis(pixels, -1, 0))


def write_geojson(path, boxes):
    """Boxes are in metres east and south of that point."""

    def feature(x1, y1, x2, y2):
        ring = [
            (EAST + x, NORTH - y) for x, y in [(x1, y1), (x2, y1), (x2, y2), (x1, y2), (x1, y1)]
        ]
        return {
            "type": "Feature",
            "properties": {},
            "geometry": {"type": "Polygon", "coordinates": [ring]},
        }

    crs = {"type": "name", "properties": {"name": UTM}}
    features = [feature(*box) for box in np.asarray(boxes, float).tolist()]
    path.write_text(json.dumps({"type": "FeatureCollection", "crs": crs, "features": features}))


def grid_of_boxes(width, height, pitch=20, side=8):
    corners = np.stack(
        np.meshgrid(np.arange(4, width - side, pitch), np.arange(4, height - side, pitch)), -1
    )
    return np.concatenate([corners, corners + side], -1).reshape(-1, 4)
