"""Says exactly what was read from a data set, and shows it as the network will see it."""

import collections
from pathlib import Path
from typing import Any

import jax
import numpy as np

from rsjax.config import Config
from rsjax.data.draws import samples
from rsjax.data.load import Data, Split, load_data
from rsjax.data.scenes import Scene
from rsjax.errors import Problem, UserError
from rsjax.experiment.setup import Setup, box_sizes, scale_notes, set_up
from rsjax.files import write_atomically
from rsjax.report.pictures import SAMPLES, encode, sample_sheet
from rsjax.structs import PIXEL_SCALE, Batch, Objects
from rsjax.training.trainer import augmenter

Report = dict[str, Any]

_PERCENTILES = (0, 5, 25, 50, 75, 95, 100)
_NEAR = 128  # Pixels. A cell of this side is near a label that is in it or in one beside it.
_SHOWN = 20


def check(config: Config, folder: Path) -> Report:
    """What `check --json` prints. Pictures go to `folder`."""
    report: Report = {"splits": {}}
    problems: list[Problem] = []
    try:
        data = load_data(config.data)
        problems += data.problems
        report |= _counts(data)
        setup = set_up(config, data)
        problems += [Problem("note", "", None, note) for note in scale_notes(setup)]
        report |= _as_the_network_sees(setup) | {"pictures": _draw(setup, folder)}
    except UserError as error:
        if not any(
            problem.severity == "error" for problem in problems
        ):  # Else it follows from one.
            problems.append(Problem("error", "", None, str(error)))
    problems.sort(key=lambda problem: ("error", "warning", "note").index(problem.severity))
    return report | {"problems": [problem._asdict() for problem in problems]}


def format_check(report: Report) -> str:
    lines = _table(report["splits"]) if report["splits"] else []
    if report.get("bands"):
        used = sum(split["objects"] for split in report["splits"].values())
        lines += ["", f"{used} of the {report['objects_read']} objects read are used."]
        lines += [f"Bands: {', '.join(report['bands'])} ({report['dtype']})."]
    if sizes := report.get("box_sizes"):
        lines += [
            f"The network trains on {report['training_views']} views. Box sides in its pixels:",
            "  percentile " + "".join(f"{p:8}" for p in _PERCENTILES),
            *(
                f"  {side:11}" + "".join(f"{v:8.1f}" for v in sizes[side])
                for side in ("shorter", "longer")
            ),
        ]
    if partly := sorted(
        (share, name) for name, share in report.get("near_labels", {}).items() if share < 1
    ):
        lines += ["", "How much of each scene has labels near it, least first:"]
        lines += [f"  {share:4.0%}  {name}" for share, name in partly[:5]]
        lines += [
            "The rest is learnt as background. If it was never labelled, crop it away "
            "or, with GIS labels, set data.areas."
        ]
    lines += ["", *(f"Picture: {path}" for path in report.get("pictures", ()))]
    for severity in ("note", "warning", "error"):
        found = [Problem(**row) for row in report["problems"] if row["severity"] == severity]
        found.sort(key=lambda problem: bool(problem.file))
        lines += [f"{severity}: {problem}" for problem in found[:_SHOWN]]
        if len(found) > _SHOWN:
            lines += [f"... and {len(found) - _SHOWN} more {severity}s; --json lists them all."]
    return "\n".join(lines).strip()


def _table(splits: Report) -> list[str]:
    totals = [key for key in next(iter(splits.values())) if key != "classes"]
    rows = [["", *splits]]
    rows += [[key.replace("_", " "), *(str(s[key]) for s in splits.values())] for key in totals]
    for name in next(iter(splits.values()))["classes"]:
        rows += [[f"  {name}", *(str(split["classes"][name]) for split in splits.values())]]
    width = max(len(row[0]) for row in rows)
    return [row[0].ljust(width) + "".join(cell.rjust(12) for cell in row[1:]) for row in rows]


def _counts(data: Data) -> Report:
    def of(split: Split) -> Report:
        objects = [scene.objects for scene in split.scenes]
        labels = collections.Counter(label for o in objects for label in o.labels.tolist())
        return {
            "images": len(split.scenes),
            "background_images": sum(not len(o.boxes) for o in objects),
            "missing_label_files": sum(
                s.record.label_file is None and bool(s.record.problems) for s in split.scenes
            ),
            "missing_images": len(split.missing),
            "objects_in_missing_images": sum(len(record.objects.boxes) for record in split.missing),
            "difficult": sum(int(o.difficult.sum()) for o in objects),
            "objects": labels.total(),
            "classes": {name: labels[label] for label, name in enumerate(data.class_names)},
        }

    used = [split for split in data.splits.values() if split.scenes or split.missing]
    large = [
        scene
        for split in used
        for scene in split.scenes
        if not data.published
        and scene.record.area is None
        and max(scene.picture.header.size) > 3 * _NEAR
    ]
    return {
        "splits": {split.name: of(split) for split in used},
        "objects_read": data.objects_read,
        "bands": data.bands,
        "dtype": data.dtype,
        "ground_resolution": data.ground_resolution,
        "near_labels": {
            scene.picture.name: _near_labels(scene) for scene in large if not scene.held_out
        },
    }


def _near_labels(scene: Scene) -> float:
    size = np.array(scene.picture.header.size)
    boxes = scene.record.objects.boxes * (np.tile(size, 2) if scene.record.normalised else 1)
    near = np.zeros(-(-size[::-1] // _NEAR), bool)
    for left, top, right, bottom in (boxes // _NEAR + [-1, -1, 2, 2]).clip(0).astype(int).tolist():
        near[top:bottom, left:right] = True
    return round(float(near.mean()), 3)


def _as_the_network_sees(setup: Setup) -> Report:
    sizes = np.sort(box_sizes(setup.store.items), axis=1).astype(float)
    shorter, longer = np.percentile(sizes, _PERCENTILES, axis=0).round(1).T.tolist()
    return {
        "training_views": len(setup.store.items),
        "scaling": setup.intake.scaling._asdict(),
        "box_sizes": {"percentiles": _PERCENTILES, "shorter": shorter, "longer": longer},
    }


def first_batch(setup: Setup, images: int) -> Batch:
    """The first images that training sees."""
    config, detector, _, store = setup
    stream = samples(
        store.sizes, config.augment, config.data.image_size * config.data.oversample, config.seed
    )
    rows, draws = jax.tree.map(lambda *x: np.stack(x), *(stream[i] for i in range(images)))
    return jax.device_get(jax.jit(augmenter(config, detector, "float32"))(store.fetch(rows), draws))


def _draw(setup: Setup, folder: Path) -> list[str]:
    _, detector, intake, store = setup
    labelled = [item for item in store.items if len(item.objects.boxes)]
    items = labelled[:: max(1, len(labelled) // SAMPLES)][:SAMPLES]
    plain = [view.cut(intake.open(scene.picture)) for scene, view, *_ in items]
    truths = [
        objects._replace(boxes=view.from_image(objects.boxes)) for _, view, objects, _ in items
    ]

    batch = first_batch(setup, SAMPLES)
    moved = [
        Objects(boxes, labels, ~valid).select(valid)
        for boxes, labels, valid in zip(batch.boxes, batch.labels, batch.valid, strict=True)
    ]
    sheets = {
        "samples.png": (plain, truths),
        "augmented.png": ([*batch.images / PIXEL_SCALE], moved),
    }
    for name, (images, boxes) in sheets.items():
        sheet = sample_sheet(images, boxes, detector.task.class_names)
        write_atomically(folder / name, encode(sheet, "PNG"))
    return [str(folder / name) for name in sheets]
