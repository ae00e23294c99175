"""Trains, scores the last weights, and writes the model and the report."""

import dataclasses
import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from PIL import Image

from rsjax.config import Config
from rsjax.configure import saved_form
from rsjax.data.pool import Pool, build_pool
from rsjax.data.readers import reader
from rsjax.data.records import Dataset
from rsjax.data.scenes import Scene, Split, load_split
from rsjax.detectors.base import Detector, Task, Variables, without_train_only
from rsjax.detectors.registry import build_detector
from rsjax.errors import UserError
from rsjax.evaluate import Results, evaluate, format_results, scored_split
from rsjax.experiment.identity import claim, run_record
from rsjax.files import write_atomically, write_json
from rsjax.inference.folder import PATH_KEYS, find_model, load_description, read_weights, save_model
from rsjax.inference.model import Model
from rsjax.progress import log
from rsjax.report.page import render_page
from rsjax.report.pictures import contact_sheet, draw, encode
from rsjax.runtime.devices import device_memory
from rsjax.runtime.writers import read_metrics
from rsjax.structs import IR
from rsjax.training.feed import POOL_SHARE
from rsjax.training.loop import fit
from rsjax.training.trainer import Trainer, loss_gains

_LEAST_DETECTIONS = 300
_PICTURES, _PICTURE_SIDE = 6, 400


def detector_for(config: Config, dataset: Dataset | None = None) -> Detector:
    """With no data set, for the classes and bands that the reader declares."""
    layout = reader(config.data.name)
    names, bands = layout.CLASS_NAMES, layout.BANDS
    if dataset is not None:
        names, bands = dataset.class_names, dataset.bands
    task = Task(names, bands, config.data.image_size, config.data.oversample)
    return build_detector(config.detector, task)


def run(config: Config, folder: Path, *, accept_edits: bool = False) -> Results:
    """Continues the run in `folder` if there is one. Checks all input before it compiles."""
    loss_gains(config, detector_for(config))  # A wrong key should not wait for a download.
    dataset = reader(config.data.name).read(config.data)
    detector = detector_for(config, dataset)
    train = load_split(dataset, "train", config.data)
    if not train.scenes:
        raise UserError("The train split has no images. Check data.root.")
    test = scored_split(dataset, "test", config.data)
    validation = scored_split(dataset, "validation", config.data)
    watched = validation if validation.scenes else test

    inputs = {"training data": train.fingerprint}
    pretrained, seen = {}, frozenset(scene.digest for scene in train.scenes)
    if config.train.init_from is not None:
        pretrained, seen_before = _pretrained(config.train.init_from, detector)
        seen |= seen_before
        weights = b"".join(pretrained[key].tobytes() for key in sorted(pretrained))
        inputs["model of train.init_from"] = hashlib.sha256(weights).hexdigest()[:16]

    with claim(folder, run_record(config, detector, inputs), accept_edits=accept_edits):
        log.info(f"Training on {len(train.scenes)} images of {config.data.name}, in {folder}.")
        memory = int(POOL_SHARE * device_memory())
        pool = build_pool(train.scenes, config.data, detector.bands, memory)
        trainer = Trainer(config, detector, pool)
        blank = Model(config, detector, {}, trainer.schedule.steps, _max_detections(pool), seen)

        def model_of(variables: Variables) -> Model:
            return dataclasses.replace(blank, variables=without_train_only(variables))

        def initial() -> Variables:
            fresh = detector.initialise(config.seed)
            return fresh | unflatten_dict(flatten_dict(fresh, sep="/") | pretrained, sep="/")

        def validate(variables: Variables) -> dict[str, float]:
            return _headline(evaluate(model_of(variables), dataset, watched))

        model = model_of(fit(trainer, folder, initial, validate if watched.scenes else None))
        save_model(model, folder / "model")
        results = evaluate(model, dataset, test)
        results["missing_training_images"] = train.missing
        results["partial"] |= train.missing > 0
        write_json(folder / "results.json", results)
        _write_report(folder, model, test, results)
    return results


def _pretrained(path: str, detector: Detector) -> tuple[dict[str, Any], frozenset[str]]:
    """The tensors of a saved model that fit this network, and the images that it has seen."""
    folder = find_model(path)
    stored = read_weights(folder)
    wanted = flatten_dict(without_train_only(detector.variable_shapes()), sep="/")
    fitting = {k: v for k, v in stored.items() if k in wanted and wanted[k].shape == v.shape}
    if len(fitting) < len(wanted) / 2:
        raise UserError(
            f"train.init_from={path} is another network: only {len(fitting)} of this one's "
            f"{len(wanted)} tensors fit. Use the same detector.* settings."
        )
    fresh = sorted({key.split("/", 1)[1].rpartition("/")[0] for key in wanted.keys() - fitting})
    log.info(f"Starting from {path}" + (f", except for {', '.join(fresh)}." if fresh else "."))
    return fitting, frozenset(load_description(folder).training_images)


def _max_detections(pool: Pool) -> int:
    most_objects = np.asarray(pool.valid).shape[1]
    return max(_LEAST_DETECTIONS, 2 * most_objects)


def _headline(results: Results) -> dict[str, float]:
    protocol, entry = next(iter(results["scores"].items()))
    figures = {key: entry[key] for key in ("ap50", "ap") if entry[key] is not None}
    return {f"{results['split']}/{protocol}_{key}": value for key, value in figures.items()}


def _write_report(folder: Path, model: Model, test: Split, results: Results) -> None:
    picture = _sample_detections(model, test.scenes) if test.scenes else None
    if picture:
        write_atomically(folder / "detections.png", encode(picture, "PNG"))
    settings = {k: v for k, v in saved_form(model.config).items() if k not in PATH_KEYS}
    title = folder.absolute().name
    page = render_page(title, format_results(results), read_metrics(folder), picture, settings)
    write_atomically(folder / "report.html", page.encode())


def _sample_detections(model: Model, scenes: Sequence[Scene]) -> Image.Image:
    """A few evenly spaced scenes; with two modalities, each as RGB and as IR."""
    paired = len(model.bands) == 4 and model.bands[3:] == IR
    count = _PICTURES // 2 if paired else _PICTURES
    images = [scene.read(model.bands) for scene in scenes[:: max(1, len(scenes) // count)][:count]]
    found = list(model.predict_many(images))
    pictures = [
        draw(image[..., bands], boxes, model.class_names, _PICTURE_SIDE)
        for bands in ([slice(3), slice(3, 4)] if paired else [slice(3)])
        for image, boxes in zip(images, found, strict=True)
    ]
    return contact_sheet(pictures, min(3, len(images)))
