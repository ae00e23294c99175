"""`check`, `prepare` and training, on folders as their owners have them."""

import json

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import rsjax as library
from rsjax.config import SyntheticConfig
from rsjax.configure import load_config
from rsjax.data.readers import synthetic
from rsjax.experiment.check import first_batch
from rsjax.experiment.run import run
from tests.folders import grid_of_boxes, noise, write_geojson, write_raster, write_yolo, yolo_rows
from tests.training.support import TOY, make_setup

SMALL = {
    "data.image_size": 64,
    "detector.width": 0.125,
    "detector.depth": 0.33,
    "detector.heads": 1,
}


def flags(settings):
    return [f"--config.{key}={value}" for key, value in settings.items()]


def own(root, **more):
    return flags({"data.name": "auto", "data.root": root, "data.resize": "tile"} | more)


def test_check_lists_every_problem_and_changes_no_file(rsjax, tmp_path):
    root = tmp_path / "data"
    write_yolo(root, "good", noise(0), "0 .5 .5 .2 .2\n1 .95 .5 .2 .2\n", "train")
    write_yolo(root, "background", noise(1), "", "train")
    write_yolo(root, "unlabelled", noise(2), None, "train")
    write_yolo(root, "typo", noise(3), "0 .5 .5 .2 .2\n0 .5 x .2 .2\n7 .5 .5 .2 .2\n", "train")
    write_yolo(root, "cut", noise(4), split="valid")
    (root / "valid/images/cut.png").write_bytes((root / "valid/images/cut.png").read_bytes()[:999])
    (root / "data.yaml").write_text("names: [car, van]\ntrain: train/images\nval: valid/images\n")
    before = {path: path.read_bytes() for path in root.rglob("*") if path.is_file()}

    status, out, _ = rsjax(
        "check", "--config", "custom", *own(root), "--json", "--workdir", tmp_path
    )
    report = json.loads(out)
    train = report["splits"]["train"]
    problems = {
        (p["severity"], p["file"].rpartition("/")[2], p["line"]) for p in report["problems"]
    }

    assert status == 2
    assert (train["images"], train["objects"], train["classes"]) == (4, 3, {"car": 2, "van": 1})
    assert (train["background_images"], train["missing_label_files"]) == (2, 1)
    errors = {("error", "typo.txt", 2), ("error", "typo.txt", 3), ("error", "cut.png", None)}
    assert {problem for problem in problems if problem[0] == "error"} == errors
    assert ("note", "good.txt", 2) in problems
    assert [Image.open(path).format for path in report["pictures"]] == ["PNG", "PNG"]
    assert {path: path.read_bytes() for path in root.rglob("*") if path.is_file()} == before


def test_check_reports_a_folder_that_it_cannot_read_as_json(rsjax, tmp_path):
    (tmp_path / "notes.docx").touch()
    status, out, _ = rsjax("check", "--config", "custom", *own(tmp_path), "--json")
    assert status == 2 and ".docx" in json.loads(out)["problems"][0]["message"]


def test_check_shows_how_much_of_a_scene_is_labelled(rsjax, tmp_path):
    write_raster(tmp_path / "scene.tif", np.tile(noise(0, 256), (1, 4, 1)))
    write_geojson(tmp_path / "labels.geojson", grid_of_boxes(250, 250))
    status, out, _ = rsjax(
        "check", "--config", "custom", *own(tmp_path), "--workdir", tmp_path / "c"
    )
    assert status == 0 and " 38%" in out and "data.areas" in out


def test_a_training_split_with_no_object_is_an_error(rsjax, tmp_path):
    write_yolo(tmp_path, "a", noise(0), "", "train")
    write_yolo(tmp_path, "b", noise(1), split="test")
    status, _, err = rsjax("--config", "custom", *own(tmp_path), "--workdir", tmp_path / "run")
    assert status == 2 and "no labelled object" in err


def test_prepared_shards_give_the_same_batches(rsjax, tmp_path):
    pixels = noise(0, 200, 5).astype(np.uint16) * 9
    pixels[:30] = 0
    write_raster(tmp_path / "data" / "scene.tif", pixels, nodata=0)
    write_geojson(tmp_path / "data" / "labels.geojson", grid_of_boxes(200, 200))
    source = {"data.root": tmp_path / "data", "data.bands": "red:3,green:2,blue:1,ir:5"}
    assert (
        rsjax("prepare", "--config", "custom", *flags(source), "--output", tmp_path / "out")[0] == 0
    )

    shared = SMALL | {"augment.rotation": 0.5}
    direct = make_setup("custom", shared | source)
    prepared = make_setup("custom", shared | {"data.name": "tfds", "data.root": tmp_path / "out"})
    jax.tree.map(assert_array_equal, first_batch(prepared, 8), first_batch(direct, 8))
    jax.tree.map(
        assert_array_equal,
        direct.store.everything(),
        direct.store.fetch(np.arange(len(direct.store.items))),
    )


def test_predict_takes_a_raster_as_training_did(rsjax, tmp_path):
    pixels = noise(0, 100, 5).astype(np.uint16) * 40
    write_raster(tmp_path / "data" / "scene.tif", pixels)
    write_geojson(tmp_path / "data" / "labels.geojson", grid_of_boxes(100, 100))
    command = "--config", TOY, *own(tmp_path / "data", **{"data.bands": "4,2"})
    assert rsjax(*command, "--workdir", tmp_path / "run")[0] == 0
    model = library.load(tmp_path / "run", TOY)

    from_file = model.predict(tmp_path / "data" / "scene.tif", threshold=0.01)
    assert len(from_file.boxes) > 0
    jax.tree.map(assert_array_equal, model.predict(pixels[..., [3, 1]], threshold=0.01), from_file)
    write_raster(tmp_path / "finer.tif", pixels.repeat(2, 0).repeat(2, 1), resolution=0.5)
    finer = model.predict(tmp_path / "finer.tif", threshold=0.01)
    assert_allclose(np.median(finer.boxes[:, 2] - finer.boxes[:, 0]), 32, atol=1)
    with pytest.raises(library.UserError, match="trained on uint16"):
        model.predict(noise(0, bands=2))
    assert (
        "all split, 1 images"
        in rsjax("evaluate", "--model", tmp_path / "run", "--config", TOY, "--split", "all")[1]
    )


def test_evaluate_finds_the_runs_own_labels_and_pairs(rsjax, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for index in range(6):
        write_yolo(tmp_path / "set", str(index), noise(index))
        Image.fromarray(noise(index)[..., 0]).save(tmp_path / f"set/images/{index}_thermal.png")
    write_yolo(tmp_path, "0", noise(0), "0 oops")  # Unrelated labels in the working folder.
    assert (
        rsjax("--config", TOY, *own("set", **{"data.labels": "labels"}), "--workdir", "run")[0] == 0
    )
    model = "--model", "run", "--config", TOY
    assert json.loads(rsjax("evaluate", *model, "--json")[1]) == json.loads(
        (tmp_path / "run/results.json").read_text()
    )
    assert (
        "in 6 images" in rsjax("predict", *model, "--input", "set/images", "--output", "x.json")[2]
    )

    (tmp_path / "set/images/3.png").unlink()
    assert json.loads(rsjax("evaluate", *model, "--json", "--config.data.allow_missing=1")[1])[
        "partial"
    ]


def test_shards_inside_their_source_do_not_hide_it(rsjax, tmp_path):
    write_yolo(tmp_path, "a", noise(0))
    assert (
        rsjax("prepare", "--config", "custom", *own(tmp_path), "--output", tmp_path / "shards")[0]
        == 0
    )
    assert "data.name=NAME" in rsjax("check", "--config", "custom", *own(tmp_path))[1]


def test_fine_tuning_lists_what_it_did_not_load(rsjax, tmp_path):
    rsjax("--config", TOY, "--workdir", tmp_path / "first")
    write_yolo(tmp_path / "data", "a", noise(0))
    tuned = own(tmp_path / "data", **{"train.init_from": tmp_path / "first"})
    status, _, err = rsjax("--config", TOY, *tuned, "--workdir", tmp_path / "second")
    assert status == 0 and "Not loaded: Conv_0, Dense_0." in err


@pytest.mark.slow
def test_twenty_levels_in_sixteen_bits_are_learnt_like_their_eight_bit_twin(tmp_path):
    scenes, scores = SyntheticConfig(size=64, objects=3), {}
    for dtype, background, level in (("uint16", 40_000, 1), ("uint8", 60, 6)):
        for index in range(120):
            corners = synthetic.plan(scenes, "train", index).corners
            boxes = np.hstack([corners.min(1), corners.max(1)]).round().astype(int)
            levels = np.random.default_rng(index).integers(0, 5, (64, 64, 3))
            for left, top, right, bottom in boxes:
                levels[top:bottom, left:right] += 20
            pixels, split = (
                (background + level * levels).astype(dtype),
                "train" if index < 90 else "test",
            )
            write_yolo(
                tmp_path / dtype, str(index), pixels, yolo_rows(boxes, 0 * boxes[:, 0], 64), split
            )
        settings = {"data.root": tmp_path / dtype, "train.steps": 500, "train.batch_size": 8}
        runs = [  # One run's AP varies by about 0.03.
            run(
                load_config("custom:cpu", SMALL | settings | {"seed": seed}),
                tmp_path / f"{dtype}-{seed}",
            )
            for seed in range(3)
        ]
        scores[dtype] = {
            key: np.mean([r["scores"]["coco"][key] for r in runs]) for key in ("ap", "ap50")
        }
    assert scores["uint16"]["ap50"] > 0.95 and scores["uint16"]["ap"] > scores["uint8"]["ap"] - 0.05


SOLARIS = {"data.images": "sample_geotiff.tif", "data.labels": "geotiff_labels.geojson"}
REAL_FOLDERS = [
    ("nwpu", {}, 3896),
    ("vedai", {"data.allow_missing": True}, 3276 + 364),
    ("dota", {}, 390 + 600),
    ("voc", {}, 273),
    ("dior", {"data.allow_missing": True}, 469),
    ("exports/cvat_coco", {"data.images": "../../voc"}, 273),
    ("exports/cvat_darknet", {"data.images": "../../voc"}, 273),
    ("exports/roboflow_obb_airport", {}, 255 + 1018 + 497),
    ("exports/roboflow_yolo_dota", {}, 286),
    ("exports/paired_yolo", {}, 16),
    ("geotiff/deepforest", {}, 61),
    ("geotiff/solaris", SOLARIS, 43),
]


@pytest.mark.slow
@pytest.mark.realdata
@pytest.mark.parametrize(("folder", "settings", "objects"), REAL_FOLDERS, ids=lambda x: str(x)[:30])
def test_real_folders_are_counted_and_trained_on(
    rsjax, real_data, tmp_path, folder, settings, objects
):
    data = own(real_data / folder, **settings)
    status, out, _ = rsjax(
        "check", "--config", "custom", *data, "--json", "--workdir", tmp_path / "c"
    )
    assert status == 0 and json.loads(out)["objects_read"] == objects
    short = flags({"data.image_size": 512, "train.steps": 1, "eval.protocols": "coco"})
    assert rsjax("--config", TOY, *data, *short, "--workdir", tmp_path / "run")[0] == 0
