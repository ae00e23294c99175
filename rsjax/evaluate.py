"""Scores a model on a split, and says everything that qualifies the score."""

import dataclasses
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np

from rsjax import metrics
from rsjax.config import DataConfig, Protocol
from rsjax.data.images import IMAGE_SUFFIXES
from rsjax.data.readers.rows import read_names
from rsjax.data.records import Dataset
from rsjax.data.scenes import Split, in_threads, load_split, require_decodable
from rsjax.data.views import objects_by_view
from rsjax.errors import UserError
from rsjax.inference.model import Model
from rsjax.metrics.table import format_scores
from rsjax.progress import progress
from rsjax.structs import Found, Objects

Results = dict[str, Any]


def scored_split(dataset: Dataset, name: str, config: DataConfig) -> Split:
    """A split without the images of `data.exclude`, every one of them known to decode."""
    records = dataset.splits.get(name, ())
    if config.exclude is not None:
        listed = {_image_name(line) for line in read_names(Path(config.exclude).expanduser())}
        known = {_image_name(r.name) for split in dataset.splits.values() for r in split}
        if unknown := sorted(listed - known):
            raise UserError(
                f"{config.exclude} lists {unknown[0]}, which is not an image of this data set. "
                "It should hold one image name a line."
            )
        records = tuple(record for record in records if _image_name(record.name) not in listed)
    split = load_split(dataclasses.replace(dataset, splits={name: records}), name, config)
    require_decodable(split)
    return dataclasses.replace(split, excluded=len(dataset.splits.get(name, ())) - len(records))


def check_compatible(model: Model, dataset: Dataset) -> None:
    if absent := [band for band in model.bands if band not in dataset.bands]:
        raise UserError(f"The model reads the band {absent[0]}, which this data set does not have.")
    if max(_class_map(model, dataset)) < 0:
        raise UserError(
            f"The model's classes ({', '.join(model.class_names)}) and the data's "
            f"({', '.join(dataset.class_names)}) have no name in common."
        )


def evaluate(model: Model, dataset: Dataset, split: Split) -> Results:
    """The content of `results.json`. Classes are matched by name."""
    stream = model.engine().run(in_threads(lambda scene: scene.read(model.bands), split.scenes))
    results = list(progress(f"Scoring {split.name} images", stream, total=len(split.scenes)))
    own: tuple[Protocol, ...] = ("coco", *dataset.protocols, *model.detector.protocols)
    protocols = model.config.eval.protocols or tuple(dict.fromkeys(own))
    to_data = np.array(_class_map(model, dataset))

    def scores(truths: list[Objects], found: list[Found]) -> Results:
        renamed = [
            f._replace(labels=to_data[f.labels]).select(to_data[f.labels] >= 0) for f in found
        ]
        names = dataset.class_names
        return {p: metrics.score(p, truths, renamed, names) for p in protocols if truths}

    truths = [scene.objects for scene in split.scenes]
    cuts = [result.cut for result in results if result.cut > model.config.suppress.min_score]
    summary = {
        "step": model.step,
        "split": split.name,
        "images": len(split.scenes),
        "partial": split.missing > 0,
        "missing_images": split.missing,
        "excluded_images": split.excluded,
        "trained_on_images": sum(scene.digest in model.training_images for scene in split.scenes),
        "caps": {"images_cut": len(cuts), "best_score_cut": max(cuts, default=0.0)},
        "scores": scores(truths, [result.found for result in results]),
    }
    if model.config.data.resize == "tile":
        tiles = [
            (objects, found)
            for truth, result in zip(truths, results, strict=True)
            for objects, found in zip(
                objects_by_view(truth, result.views), result.by_view, strict=True
            )
            if model.config.data.keep_empty or len(objects.boxes)
        ]
        by_tile = scores([objects for objects, _ in tiles], [found for _, found in tiles])
        summary["tiles"] = {"images": len(tiles), "scores": by_tile}
    return summary


def caveats(results: Results) -> list[str]:
    notes = []
    if results["partial"]:
        counts = {results["split"]: results["missing_images"]}
        counts.setdefault("train", results.get("missing_training_images", 0))
        missing = " and ".join(f"{count} {name}" for name, count in counts.items() if count)
        notes.append(f"Partial: {missing} images were missing. Do not compare with full results.")
    if count := results["excluded_images"]:
        notes.append(f"data.exclude left out {count} images.")
    if count := results["trained_on_images"]:
        notes.append(f"The model was trained on {count} of these images, so the score flatters it.")
    if count := results["caps"]["images_cut"]:
        notes.append(
            f"In {count} images a cap removed boxes, none scoring over "
            f"{results['caps']['best_score_cut']:.3f}; eval.max_detections raises it."
        )
    return notes


def format_results(results: Results) -> str:
    if not results["images"]:
        lines = [f"Unscored: the {results['split']} split has no images."]
    else:
        heading = f"Step {results['step']}, {results['split']} split"
        lines = [f"{heading}, {results['images']} images", format_scores(results["scores"])]
        if (tiles := results.get("tiles")) and tiles["images"]:
            lines += ["", f"{heading}, by tile, {tiles['images']} tiles"]
            lines += [format_scores(tiles["scores"])]
    return "\n".join([*lines, *caveats(results)])


def _class_map(model: Model, dataset: Dataset) -> list[int]:
    """The data's index for each of the model's classes, or -1."""
    indices = {name.casefold(): index for index, name in enumerate(dataset.class_names)}
    return [indices.get(name.casefold(), -1) for name in model.class_names]


def _image_name(text: str) -> str:
    """Without folders, an image's suffix, or the leading zeros that a spreadsheet drops."""
    path = PureWindowsPath(text.casefold())
    return (path.stem if path.suffix in IMAGE_SUFFIXES else path.name).lstrip("0")
