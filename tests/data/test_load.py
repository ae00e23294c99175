"""Everything between a reader and a batch, on folders as users have them."""

import os

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageDraw

from rsjax.config import DataConfig
from rsjax.data import survey
from rsjax.data.load import load_data, require_sound
from rsjax.detectors.superyolo.anchors import fit_anchors
from rsjax.errors import UserError
from rsjax.experiment.check import first_batch
from rsjax.ops.boxes import intersection
from rsjax.structs import IR, RGB
from tests.folders import grid_of_boxes, noise, write_geojson, write_raster, write_yolo
from tests.training.support import make_setup


def load(root, **settings):
    return load_data(DataConfig(name="auto", root=str(root), resize="tile", **settings))


def setup_of(root, **settings):
    overrides = {key.replace("__", "."): value for key, value in settings.items()}
    return make_setup(
        "custom", {"data.root": root, "data.image_size": 64, "data.holdout": 0} | overrides
    )


def names(data, split):
    return {scene.record.name for scene in data.splits[split].scenes}


def whole_image(setup, scene):
    image = setup.intake.open(scene.picture)
    return image.read((0, 0, *image.size))


def test_a_bad_box_costs_only_itself(tmp_path):
    write_yolo(tmp_path, "a", noise(0), "0 .5 .5 .25 .25\n1 .5 .5 0 .2\n\n2 .9 .5 .25 .25\n")
    data = load(tmp_path, holdout=0)
    (scene,) = data.splits["train"].scenes
    assert scene.objects.labels.tolist() == [0, 2]
    assert_allclose(scene.objects.boxes, [(24, 24, 40, 40), (49.6, 24, 64, 40)], atol=1e-4)
    placed = [(p.severity, p.line) for p in data.problems if p.file.endswith("a.txt")]
    assert placed == [("warning", 2), ("note", 4)]


def test_errors_count_only_in_a_split_that_is_used(tmp_path):
    write_yolo(tmp_path, "a", noise(0), "0 .5 .5 oops .2\n", "train")
    write_yolo(tmp_path, "b", noise(1), split="test")
    config = DataConfig(name="auto", root=str(tmp_path))
    require_sound(load_data(config, scoring="test"))
    with pytest.raises(UserError, match=r"a\.txt, line 1"):
        require_sound(load_data(config))


def test_the_made_split_is_seeded_and_keeps_copies_together(tmp_path):
    for source in range(10):
        for copy in range(3):
            write_yolo(tmp_path, f"s{source}_jpg.rf.{copy:032x}", noise(3 * source + copy))
    write_yolo(tmp_path, "renamed", noise(0))
    tested = set()
    for seed in range(6):
        data = load(tmp_path, split_seed=seed)
        train, test = (
            {n.rpartition("/")[2][:2] for n in names(data, s)} for s in ("train", "test")
        )
        assert not train & test and len(test - {"re"}) == 2
        assert ("re" in test) == ("s0" in test)
        tested.add(frozenset(test))
    assert len(tested) > 1 and names(load(tmp_path), "test") == names(load(tmp_path), "test")


def test_one_scene_is_split_into_blocks_that_share_no_pixel(tmp_path):
    boxes = grid_of_boxes(400, 200)
    write_raster(tmp_path / "scene.tif", np.full((200, 400, 3), 200, np.uint8))
    write_geojson(tmp_path / "labels.geojson", boxes)
    data = load(tmp_path)
    (train,), (test,) = data.splits["train"].scenes, data.splits["test"].scenes
    seen, tested = (scene.picture.open()((0, 0, 400, 200)).valid for scene in (train, test))
    in_gap = [problem for problem in data.problems if "gap" in problem.message]

    assert not (seen & tested).any() and train.area.distance(test.area) >= 16
    assert len(test.objects.boxes) == pytest.approx(0.2 * len(boxes), rel=0.1)
    assert len(train.objects.boxes) + len(test.objects.boxes) + len(in_gap) == len(boxes)
    memory = {train.digest: [train.cut]}
    assert train.is_in(memory) and not test.is_in(memory)


@pytest.mark.parametrize("splits", [("",), ("train", "test"), ("train", "val", "test")])
def test_tuning_scores_on_validation_images_and_never_sees_the_test_split(tmp_path, splits):
    for index in range(30):
        write_yolo(tmp_path, f"i{index}", noise(index), split=splits[index % len(splits)])
    usual, tuning = load(tmp_path), load(tmp_path, tuning=True)
    train, validation = names(tuning, "train"), names(tuning, "validation")
    assert tuning.scored.name == "validation" and validation and not names(tuning, "test")
    assert not train & validation
    assert train | validation == names(usual, "train") | names(usual, "validation")
    assert validation == (names(usual, "validation") or validation)
    stored = DataConfig(name="auto", root=str(tmp_path), resize="tile", tuning=True)
    assert names(load_data(stored, scoring="scored"), "validation") == validation


def test_tuning_on_one_scene_cuts_a_second_block(tmp_path):
    write_raster(tmp_path / "scene.tif", np.full((200, 800, 3), 200, np.uint8))
    write_geojson(tmp_path / "labels.geojson", grid_of_boxes(800, 200))
    (test,), tuning = load(tmp_path).splits["test"].scenes, load(tmp_path, tuning=True)
    (train,), (validation,) = tuning.splits["train"].scenes, tuning.scored.scenes
    assert min(train.area.distance(validation.area), validation.area.distance(test.area)) >= 16
    assert len(validation.objects.boxes) and not validation.is_in({train.digest: [train.cut]})


@pytest.mark.parametrize("dates", [1, 3, 6])
def test_dates_of_one_site_and_blank_twins_do_not_spoil_the_blocks(tmp_path, dates):
    for date in range(dates):
        write_raster(tmp_path / f"{date}.tif", noise(date, 200))
    for blank in (1, 2):
        write_raster(tmp_path / f"blank{blank}.tif", 0 * noise(0), east=1000 * blank)
    write_geojson(tmp_path / "labels.geojson", grid_of_boxes(200, 200))
    splits = load(tmp_path).splits
    counts = [sum(len(s.objects.boxes) for s in splits[name].scenes) for name in ("train", "test")]
    assert counts == [80 * dates, 20 * dates]


def test_exclude_tells_namesakes_apart(tmp_path):
    for index, folder in enumerate(["train", "val/a", "val/b"]):
        write_yolo(tmp_path / "set", "001", noise(index), split=folder)

    def left(line):
        (tmp_path / "list.txt").write_text(line)
        scenes = load(tmp_path / "set", exclude=str(tmp_path / "list.txt")).scored.scenes
        return [scene.picture.parts[0].parts[-3] for scene in scenes]

    assert left("C:\\data\\a\\images\\001.png") == ["b"]
    assert left("train/images/1") == ["a", "b"]
    with pytest.raises(UserError, match="Add its folder"):
        left("001")


def test_each_file_of_a_pair_has_its_own_no_data(tmp_path):
    ir = noise(1, bands=1).astype(np.float32)
    ir[:10] = -9999
    write_raster(tmp_path / "a.tif", noise(0).astype(np.float32), nodata=-9999)
    write_raster(tmp_path / "a_ir.tif", ir, nodata=-9999)
    write_geojson(tmp_path / "labels.geojson", [(2, 2, 12, 12)])
    setup = setup_of(tmp_path)
    image = whole_image(setup, setup.store.items[0].scene)
    assert (image[:10, :, 3] == setup.intake.fill).all()
    assert_allclose([image[10:, :, 3].std(), image[..., 0].std()], 0.2 * 255, rtol=1e-3)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"areas": "done.geojson"}, "data.areas is for GeoTIFF"),
        ({"ground_resolution": 0.3}, "needs georeferenced"),
        ({"bands": ("rde:1", "green", "blue")}, "mistyped"),
        ({"merge_classes": ("0:1",), "drop_classes": (1,)}, "itself merged or dropped"),
    ],
)
def test_a_setting_that_cannot_do_what_it_says_is_refused(tmp_path, settings, cause):
    write_yolo(tmp_path, "a", noise(0), "0 .5 .5 .2 .2\n1 .5 .5 .2 .2")
    with pytest.raises(UserError, match=cause):
        load(tmp_path, **settings)


def test_training_does_not_see_ground_that_an_overlapping_raster_tests(tmp_path):
    for i in range(6):
        write_raster(tmp_path / f"{i}.tif", noise(i, 100), east=70 * i)
    write_geojson(tmp_path / "labels.geojson", grid_of_boxes(450, 100))
    data = load(tmp_path)

    def ground(split):
        covered = np.zeros((100, 450), bool)
        for scene in data.splits[split].scenes:
            valid, east = (
                scene.picture.open()((0, 0, 100, 100)).valid,
                70 * int(scene.picture.name[-5]),
            )
            covered[:, east : east + 100] |= True if valid is None else valid
        return covered

    # An object of the training side is kept whole, and so may reach a little way across.
    assert ground("test").any() and (ground("train") & ground("test")).any(0).sum() <= 8


@pytest.mark.parametrize("cause", ["same pixels", "same source", "same ground"])
def test_a_leak_in_the_users_own_split_stops_training(tmp_path, cause):
    for index, split in enumerate(("train", "test")):
        if cause == "same ground":
            write_raster(tmp_path / split / "scene.tif", noise(index), east=30 * index)
            write_geojson(tmp_path / split / "labels.geojson", [(35, 5, 45, 15)])
        elif cause == "same source":
            write_yolo(tmp_path, f"a_jpg.rf.{index:032x}", noise(index), split=split)
        else:
            write_yolo(tmp_path, split, noise(0), split=split)
    with pytest.raises(UserError, match=cause):
        require_sound(load(tmp_path))


def test_a_leak_in_a_benchmark_is_only_reported(tmp_path):
    (tmp_path / "positive image set").mkdir(), (tmp_path / "ground truth").mkdir()
    for name in ("001", "005"):
        Image.fromarray(noise(0)).save(tmp_path / "positive image set" / f"{name}.jpg")
        (tmp_path / "ground truth" / f"{name}.txt").write_text("(1,1),(9,9),1")
    (problem,) = load(tmp_path).problems
    assert problem.severity == "warning" and "same pixels" in problem.message


def test_what_lies_outside_the_labelled_areas_reaches_no_batch(tmp_path):
    def batch(seed):
        pixels = np.hstack([noise(0, 100), noise(seed, 100)])
        write_raster(tmp_path / "scene.tif", pixels)
        setup = setup_of(tmp_path, data__areas="done.geojson")
        assert max(item.view.left for item in setup.store.items) < 100
        assert all((item.objects.boxes[:, 2] <= 100).all() for item in setup.store.items)
        return first_batch(setup, 8)

    write_geojson(tmp_path / "labels.geojson", grid_of_boxes(200, 100))
    write_geojson(tmp_path / "done.geojson", [(0, 0, 100, 100)])
    jax.tree.map(assert_array_equal, batch(1), batch(2))


def test_rasters_are_brought_to_one_ground_resolution(tmp_path):
    for i, resolution in enumerate([0.5, 1.0, 1.0]):
        write_raster(tmp_path / f"{i}.tif", noise(i, round(100 / resolution)), 200 * i, resolution)
    write_geojson(
        tmp_path / "labels.geojson", [(200 * i + 10, 10, 200 * i + 30, 20) for i in range(3)]
    )
    setup = setup_of(tmp_path)
    pool = setup.store.everything()
    boxes = pool.boxes[pool.valid]
    assert setup.intake.ground_resolution == pytest.approx(1, abs=1e-3)
    assert_allclose(boxes[:, 2:] - boxes[:, :2], [(20, 10)] * 3, atol=0.1)


def test_classes_are_merged_and_dropped(tmp_path):
    write_yolo(tmp_path, "a", noise(0), "".join(f"{i} .5 .5 .2 .2\n" for i in range(4)))
    (tmp_path / "data.yaml").write_text("names: [Car, van, tree, bus]\ntrain: images\n")
    data = load(tmp_path, holdout=0, merge_classes=("Van:car",), drop_classes=("tree",))
    assert data.class_names == ("Car", "bus")
    assert data.splits["train"].scenes[0].objects.labels.tolist() == [0, 0, 1]
    assert any(problem.line == 3 and "tree" in problem.message for problem in data.problems)
    with pytest.raises(UserError, match="Did you mean tree"):
        load(tmp_path, drop_classes=("trees",))


@pytest.mark.parametrize("dtype", ["uint16", "int16", "float32", "float64"])
@pytest.mark.parametrize("bands", [1, 16])
def test_deep_pixels_are_scaled_by_the_training_split_and_not_clipped(tmp_path, dtype, bands):
    pixels = (noise(0, bands=bands) // 16 + 1000 * np.arange(1, bands + 1)).astype(dtype)
    write_yolo(tmp_path, "a", pixels, split="train")
    write_yolo(tmp_path, "b", pixels + 300, split="test")
    setup = setup_of(tmp_path)
    train, test = (
        whole_image(setup, load(tmp_path).splits[s].scenes[0]) / 255 for s in ("train", "test")
    )
    assert_allclose(
        [train.mean((0, 1)), train.std((0, 1))], [[0.45] * bands, [0.2] * bands], atol=1e-3
    )
    assert_allclose(
        test - train,
        np.broadcast_to(300 * np.array(setup.intake.scaling.gain), test.shape),
        rtol=1e-3,
    )


def test_no_data_is_masked_and_keeps_its_label(tmp_path):
    pixels = noise(0).astype(np.float32)
    pixels[:20, :20], pixels[30, 30, 0], pixels[40, 40, 1] = -1, -1, np.nan
    write_raster(tmp_path / "scene.tif", pixels, nodata=-1)
    write_geojson(tmp_path / "labels.geojson", [(2, 2, 12, 12)])
    setup = setup_of(tmp_path)
    (item,) = setup.store.items
    image, fill = whole_image(setup, item.scene), setup.intake.fill
    assert (image[:20, :20] == fill).all() and len(item.objects.boxes) == 1
    assert (image[30, 30] != fill).all() and (image[40, 40] == fill).tolist() == [
        False,
        True,
        False,
    ]
    assert_allclose(image[20:].mean() / 255, 0.45, atol=0.01)


def test_bands_are_chosen_and_given_roles(tmp_path):
    write_yolo(tmp_path, "a", noise(0, bands=20))
    with pytest.raises(UserError, match="at most 16"):
        load(tmp_path)
    setup = setup_of(tmp_path, data__bands="ir:8,blue:2,green:3,red:4,19")
    assert setup.detector.bands == (*RGB, *IR, "band_19")
    assert_array_equal(
        whole_image(setup, setup.store.items[0].scene), noise(0, bands=20)[..., [3, 2, 1, 7, 18]]
    )


def test_mf_takes_any_two_groups_of_bands(tmp_path):
    write_yolo(tmp_path, "a", noise(0, bands=6))
    detector = setup_of(
        tmp_path, data__bands="vv:1,vh:2,a:3,b:4,c:5", detector__first_group="a,b,c,vv"
    ).detector
    stem = detector.variable_shapes()["params"]["backbone"]["layer_0"]
    assert detector.bands == ("a", "b", "c", "vv", "vh")
    assert [stem[part]["project"]["kernel"].shape[2] for part in ("rgb", "ir")] == [4, 1]


def test_an_image_of_another_kind_is_an_error(tmp_path):
    for i in range(2):
        write_yolo(tmp_path, str(i), noise(i))
    write_yolo(tmp_path, "deep", noise(2).astype(np.uint16))
    with pytest.raises(UserError, match=r"deep\.tif: it has uint16"):
        require_sound(load(tmp_path))


@pytest.mark.parametrize("layout", ["mosaic", "crop"])
@pytest.mark.parametrize("shape", ["polygon", "ellipse"])
def test_at_any_angle_ir_equals_red_and_boxes_hug_the_shape(tmp_path, shape, layout):
    corners, fine = np.array([(14, 20), (50, 14), (44, 46), (20, 40)]), Image.new("L", (512, 512))
    if shape == "polygon":
        ImageDraw.Draw(fine).polygon([*map(tuple, 8 * corners)], 255)
        row = "0 " + " ".join(map(str, corners.ravel() / 64))
    else:
        ImageDraw.Draw(fine).ellipse((96, 160, 416, 352), 255)
        row = "0 0.5 0.5 0.625 0.375"
    write_yolo(tmp_path, "a", np.dstack([fine.reduce(8)] * 3), row)
    fine.reduce(8).save(tmp_path / "images" / "a_ir.png")
    geometry = {"augment__layout": layout, "augment__rotation": 1, "augment__zoom": (0.8, 1.2)}
    batch = first_batch(setup_of(tmp_path, augment__colour="none", **geometry), 32)

    assert_array_equal(batch.images[..., 0], batch.images[..., 3])
    checked = 0
    for image, boxes, valid in zip(batch.images[..., 0], batch.boxes, batch.valid, strict=True):
        y, x = np.nonzero(image > 0.5)
        bright = np.stack([x, y], -1) + 0.5
        for box in boxes[valid]:
            near = bright[((bright > box[:2] - 2) & (bright < box[2:] + 2)).all(-1)]
            others = boxes[(boxes != box).any(-1)]
            if not intersection(others, box + np.array([-3, -3, 3, 3])).any():
                # Where the view's edge cuts a shape, its tip can be thinner than a pixel.
                slack = 1 if (box > 0).all() and (box < 64).all() else 2.5
                assert np.abs([*near.min(0) - 0.5, *near.max(0) + 0.5] - box).max() <= slack
                checked += slack == 1
    assert checked >= 3


def test_the_cache_spares_unchanged_files_and_notices_edits(tmp_path, monkeypatch):
    for i in range(3):
        write_yolo(tmp_path, str(i), noise(i))
    before = load(tmp_path, holdout=0).splits["train"].fingerprint
    decoded, read_image = [], survey.read_image
    monkeypatch.setattr(
        survey, "read_image", lambda path: decoded.append(path.name) or read_image(path)
    )
    assert (load(tmp_path, holdout=0).splits["train"].fingerprint, decoded) == (before, [])

    image = tmp_path / "images" / "1.png"
    times = image.stat().st_atime_ns, image.stat().st_mtime_ns
    Image.fromarray(noise(9)).save(image)
    os.utime(image, ns=times)
    edited = load(tmp_path, holdout=0).splits["train"].fingerprint
    assert edited != before and decoded == ["1.png"]
    (tmp_path / "labels" / "2.txt").write_text("0 .5 .5 .3 .3")
    assert load(tmp_path, holdout=0).splits["train"].fingerprint != edited


@pytest.mark.parametrize("seed", range(5))
def test_fitted_anchors_reach_even_a_rare_size(seed):
    rng = np.random.default_rng(seed)
    sizes = np.vstack([rng.lognormal(2, 0.3, (2000, 2)), rng.lognormal(5, 0.1, (20, 2))])
    anchors = fit_anchors(sizes, 9)
    misfit = np.maximum(sizes[:, None] / anchors, anchors / sizes[:, None]).max(-1).min(-1)
    assert misfit.max() < 4 and np.median(misfit) < 1.3
    assert (np.diff(anchors.prod(1)) > -1).all()


def test_generated_scenes_do_not_pass_for_the_users_own(tmp_path):
    with pytest.raises(UserError, match=r"would not read .*data\.name=auto"):
        load_data(DataConfig(name="synthetic", root=str(tmp_path)))
