"""Trains, scores the last weights, and writes the model and the report."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from PIL import Image

from rsjax.config import Config
from rsjax.configure import saved_form
from rsjax.data.load import Split, load_data, require_sound
from rsjax.data.scenes import Scene
from rsjax.data.views import objects_by_view, views
from rsjax.detectors.base import Variables, without_train_only
from rsjax.evaluate import Results, evaluate, format_results
from rsjax.experiment.identity import claim, run_record
from rsjax.experiment.pretrained import load_pretrained
from rsjax.experiment.setup import declared_detector, scale_notes, set_up
from rsjax.files import write_atomically, write_json
from rsjax.inference.folder import PLACE_KEYS, save_model
from rsjax.inference.model import DEFAULT_THRESHOLD, Model
from rsjax.progress import log
from rsjax.report.page import render_page
from rsjax.report.pictures import SAMPLES, encode, sample_sheet
from rsjax.runtime.writers import read_metrics
from rsjax.training.loop import fit
from rsjax.training.trainer import Trainer, loss_gains

_LEAST_DETECTIONS = 300


def run(config: Config, folder: Path, *, accept_edits: bool = False) -> Results:
    """Continues the run in `folder` if there is one. Checks all input before it compiles."""
    if config.data.root is None and (declared := declared_detector(config)):
        loss_gains(config, declared)  # A wrong setting should not wait for a download.
    data = load_data(config.data)
    require_sound(data)
    setup = set_up(config, data)
    detector, train = setup.detector, data.splits["train"]
    loss_gains(config, detector)
    pretrained = load_pretrained(config.train.init_from, detector)
    inputs = {"training data": train.fingerprint, "model of train.init_from": pretrained.digest}
    seen = dict(pretrained.training_images)
    for scene in train.scenes:
        seen[scene.digest] = sorted({*seen.get(scene.digest, ()), scene.cut})

    with claim(folder, run_record(config, detector, inputs), accept_edits=accept_edits):
        tiles = f" ({len(setup.store.items)} tiles)" if config.data.resize == "tile" else ""
        started = f"Training on {len(train.scenes)} images{tiles}, in {folder}."
        log.info(" ".join([started, *scale_notes(setup)]))
        trainer = Trainer(setup.config, detector, setup.store)
        most = max(_LEAST_DETECTIONS, 2 * setup.store.slots)
        blank = Model(setup.config, detector, setup.intake, {}, trainer.schedule.steps, most, seen)
        watched = data.splits["validation"] if data.splits["validation"].scenes else data.scored

        def model_of(variables: Variables) -> Model:
            return dataclasses.replace(blank, variables=without_train_only(variables))

        def initial() -> Variables:
            return pretrained.over(detector.initialise(config.seed))

        def validate(variables: Variables) -> dict[str, float]:
            return _headline(evaluate(model_of(variables), data, watched))

        model = model_of(fit(trainer, folder, initial, validate if watched.scenes else None))
        save_model(model, folder / "model")
        results = evaluate(model, data, data.scored)
        write_json(folder / "results.json", results)
        _write_report(folder, model, data.scored, results)
    return results


def _headline(results: Results) -> dict[str, float]:
    protocol, entry = next(iter(results["scores"].items()))
    figures = {key: entry[key] for key in ("ap50", "ap") if entry[key] is not None}
    return {f"{results['split']}/{protocol}_{key}": value for key, value in figures.items()}


def _write_report(folder: Path, model: Model, scored: Split, results: Results) -> None:
    picture = _sample_detections(model, scored.scenes) if scored.scenes else None
    if picture:
        write_atomically(folder / "detections.png", encode(picture, "PNG"))
    settings = {k: v for k, v in saved_form(model.config).items() if k not in PLACE_KEYS}
    title = folder.absolute().name
    page = render_page(title, format_results(results), read_metrics(folder), picture, settings)
    write_atomically(folder / "report.html", page.encode())


def _sample_detections(model: Model, scenes: Sequence[Scene]) -> Image.Image:
    """On the busiest view of a few evenly spaced scenes."""
    images = []
    for scene in scenes[:: max(1, len(scenes) // SAMPLES)][:SAMPLES]:
        image = model.intake.open(scene.picture)
        windows = views(image.size, model.config.data, image.zoom)
        counts = [len(objects.boxes) for objects in objects_by_view(scene.objects, windows)]
        images.append(image.crop(windows[counts.index(max(counts))].window))
    engine = dataclasses.replace(model.predicting(DEFAULT_THRESHOLD), raise_caps=False)
    found = [result.found for result in engine.run(images)]
    pixels = [image.read((0, 0, *image.size)) for image in images]
    return sample_sheet(pixels, found, model.class_names)
