import csv
import json
import os
import shutil
import subprocess
import sys
import zipfile

import numpy as np
import pyogrio.raw
import pytest
import rasterio.warp
import shapely
from numpy.testing import assert_allclose
from PIL import Image
from rasterio import Affine
from rasterio.crs import CRS

from rsjax import UserError, load
from rsjax.data.intake import Opened
from rsjax.gis.overview import overview
from tests.gis.blobs import blob_model
from tests.gis.rasters import NORTH_UP, UTM, assert_found_once, boxes_on, scene, write

BOXES, SIZE = [(4, 6, 14, 11), (58, 44, 68, 54), (110, 82, 120, 90)], (120, 90)
CUSTOM = "+proj=lcc +lat_0=41 +lon_0=-3.3 +lat_1=40 +lat_2=43 +ellps=GRS80 +units=us-ft"
PLACES = {
    "north-up": (UTM, NORTH_UP),
    "south-up": (UTM, NORTH_UP @ Affine.scale(1, -1)),
    "rotated": (UTM, NORTH_UP @ Affine.rotation(33)),
    "custom": (CUSTOM, Affine(1.5, 0, 7000, 0, -1.5, -2000)),
    "degrees": ("EPSG:4326", Affine(2e-7, 0, -70.5, 0, -1e-7, -33.4)),
    "northing first": ("EPSG:2180", Affine(0.5, 0, 600_000, 0, -0.5, 400_000)),
}


def read_layer(path):
    facts, _, wkb, (classes, scores, sources) = pyogrio.raw.read(path)
    assert facts["fields"].tolist() == ["class", "score", "source"]
    return facts["crs"], shapely.from_wkb(wkb), classes, scores, sources


def corners(shapes):
    return shapely.get_coordinates(shapes).reshape(-1, 5, 2)


def ogrinfo(path):
    if not shutil.which("ogrinfo"):
        pytest.skip("needs ogrinfo, from gdal-bin")
    done = subprocess.run(["ogrinfo", "-al", path], capture_output=True, text=True, check=True)
    assert not done.stderr
    return done.stdout


@pytest.fixture
def raster(tmp_path):
    return write(tmp_path / "scene.tif", scene(BOXES, SIZE))


@pytest.mark.parametrize("suffix", ["gpkg", "GeoJSON"])
@pytest.mark.parametrize("place", PLACES)
def test_boxes_land_on_their_ground(model, tmp_path, place, suffix):
    crs, transform = PLACES[place]
    output = tmp_path / f"cars.{suffix}"
    model.predict(write(tmp_path / "a.tif", scene(BOXES, SIZE), transform, crs), output=output)
    stated, shapes, classes, scores, sources = read_layer(output)
    assert CRS.from_user_input(stated) == CRS.from_user_input(crs if suffix == "gpkg" else 4326)
    ground = np.transpose(rasterio.warp.transform(stated, crs, *corners(shapes).reshape(-1, 2).T))
    assert_found_once(boxes_on(ground.reshape(-1, 5, 2), transform), BOXES, 0.02)
    assert shapely.is_ccw(shapely.get_exterior_ring(shapes)).all()
    assert (set(classes), set(sources)) == ({"car"}, {"a.tif"})
    assert_allclose(scores, 240 / 255, atol=1e-6)


@pytest.mark.parametrize("boxes", [BOXES, []])
@pytest.mark.parametrize(("suffix", "crs"), [("gpkg", 32633), ("geojson", 4326)])
def test_ogrinfo_reads_a_layer_even_of_an_empty_scene(predict, tmp_path, suffix, crs, boxes):
    output = tmp_path / f"cars.{suffix}"
    assert predict(write(tmp_path / "a.tif", scene(boxes, SIZE)), output)[0] == 0
    text = ogrinfo(output)
    assert f"Feature Count: {len(boxes)}\n" in text and f'ID["EPSG",{crs}]]' in text
    assert text.count("class (String) = car") == text.count("POLYGON ((") == len(boxes)


@pytest.mark.parametrize("suffix", ["csv", "json", "zip", "png", "gpkg", "geojson"])
def test_a_scene_of_no_data_gives_a_file_too(model, tmp_path, suffix):
    raster = write(tmp_path / "a.tif", np.full((70, 70, 3), 255, np.uint8), nodata=255)
    assert len(model.predict(raster, output=tmp_path / f"out.{suffix}")) == 0
    assert (tmp_path / f"out.{suffix}").stat().st_size


@pytest.mark.parametrize(
    ("crs", "transform"),
    [
        ("EPSG:4326", Affine(1e-5, 0, 180 - 63e-5, 0, -1e-5, -16.8)),
        ("EPSG:3832", Affine(1, 0, 3_339_584.72 - 63, 0, -1, -1_880_000)),
    ],
)
def test_geojson_is_cut_at_the_antimeridian(model, tmp_path, crs, transform):
    raster = write(tmp_path / "a.tif", scene(BOXES, SIZE), transform, crs)
    model.predict(raster, output=tmp_path / "a.geojson")
    content = json.loads((tmp_path / "a.geojson").read_text())
    shapes = [shapely.geometry.shape(feature["geometry"]) for feature in content["features"]]
    parts = shapely.get_parts(shapes)
    bounds = shapely.bounds(parts)
    assert content.keys() == {"type", "features"} and (len(shapes), len(parts)) == (3, 4)
    assert (abs(bounds[:, ::2]) <= 180).all() and (bounds[:, 2] - bounds[:, 0] < 2e-4).all()
    assert {180, -180} <= set(bounds.ravel())
    assert shapely.is_ccw(shapely.get_exterior_ring(parts)).all()


def test_csv_has_pixels_and_places_and_keeps_text_as_text(tmp_path):
    model = blob_model(names=("=1+1", "vélo;@x", "c"))
    pixels = np.maximum(scene(BOXES[:1], SIZE), scene(BOXES[1:2], SIZE, band=1))
    layer = model.predict(write(tmp_path / '-a,"b".tif', pixels), output=tmp_path / "a.CSV")
    assert (tmp_path / "a.CSV").read_bytes().startswith(b"\xef\xbb\xbf")
    with open(tmp_path / "a.CSV", encoding="utf-8-sig", newline="") as file:
        rows = sorted(csv.DictReader(file), key=lambda row: float(row["x1"]))
    assert [row["class"] for row in rows] == ["'=1+1", "vélo;'@x"]
    assert {row["source"] for row in rows} == {'\'-a,"b".tif'}
    assert [float(rows[0][key]) for key in ("x1", "y1", "x2", "y2")] == [*BOXES[0]]
    centre = np.ravel(rasterio.warp.transform(UTM, "EPSG:4326", [500_004.5], [4_999_995.75]))
    place = [float(rows[0]["longitude"]), float(rows[0]["latitude"])]
    assert_allclose(place, centre, rtol=0, atol=1e-9)
    assert sorted(layer.classes) == ["=1+1", "vélo;@x"]


def test_a_dota_submission_has_a_file_for_every_class(tmp_path):
    model = blob_model(names=("small vehicle", "../ship", "plane"))
    write(tmp_path / "in" / "P0001.tif", scene(BOXES[:1], SIZE))
    Image.fromarray(scene(BOXES[1:2], SIZE)).save(tmp_path / "in" / "P0002.png")
    score = model.predict(tmp_path / "in", output=tmp_path / "task2.zip").scores[0]
    with zipfile.ZipFile(tmp_path / "task2.zip") as archive:
        assert {name: archive.read(name).decode() for name in archive.namelist()} == {
            "Task2_small-vehicle.txt": (
                f"P0001 {score:.6f} 4.0 6.0 14.0 11.0\nP0002 {score:.6f} 58.0 44.0 68.0 54.0\n"
            ),
            "Task2_-ship.txt": "",
            "Task2_plane.txt": "",
        }
    for name, cause in [("P0002.tif", "two have the stem"), ("P 3.tif", "with a space")]:
        extra = write(tmp_path / "in" / name, scene([], SIZE))
        with pytest.raises(UserError, match=cause):
            model.predict(tmp_path / "in", output=tmp_path / "task2.zip")
        extra.unlink()


def test_a_preview_shows_the_boxes_where_they_are(model, tmp_path, monkeypatch):
    monkeypatch.setattr("rsjax.predict._LONGEST_PICTURE", 60)
    raster = write(tmp_path / "a.tif", scene(BOXES[1:2], SIZE))
    model.predict(raster, output=tmp_path / "a.PNG")
    model.predict(raster, output=tmp_path / "b.png", threshold=1)
    drawn, bare = (np.asarray(Image.open(tmp_path / name)) for name in ("a.PNG", "b.png"))
    assert bare.shape == (45, 60, 3) and (bare[22:27, 29:34, 0] == 240).all()
    changed = (drawn != bare).any(-1)
    assert changed[24, 28:30].any() and changed[24, 33:35].any() and not changed[42:].any()


def test_a_huge_scene_is_reduced_piece_by_piece():
    def read(window):
        left, top, right, bottom = window
        assert (right - left) * (bottom - top) < 2**21
        ramp = np.arange(left, right, dtype=np.float32) + 0.5
        return np.broadcast_to(ramp[None, :, None], (bottom - top, right - left, 1)).copy()

    small = overview(Opened((9001, 1500), 1, read), 300)
    assert small.shape == (50, 300, 1)
    assert_allclose(small[..., 0] * 300 / 9001, np.tile(np.arange(300) + 0.5, (50, 1)), atol=0.1)


def test_an_image_with_no_crs_goes_to_a_geopackage_but_not_to_geojson(predict, tmp_path, no_work):
    raster = write(tmp_path / "a.tif", scene(BOXES, SIZE), crs=None)
    with no_work():
        status, messages = predict(raster, tmp_path / "a.geojson")
    assert status == 2 and "no CRS" in messages and not (tmp_path / "a.geojson").exists()
    status, messages = predict(raster, tmp_path / "a.gpkg")
    assert status == 0 and "has none either" in messages
    assert_found_once(boxes_on(corners(read_layer(tmp_path / "a.gpkg")[1])), BOXES)


@pytest.mark.parametrize("name", ["cars", "gpkg_out", "my cars (é)", "-1", "a\"b'c"])
def test_an_earlier_result_is_replaced(model, raster, tmp_path, name):
    output = tmp_path / f"{name}.gpkg"
    model.predict(raster, output=output, threshold=1)
    model.predict(raster, output=output)
    assert len(read_layer(output)[1]) == 3 and set(tmp_path.iterdir()) == {raster, output}


@pytest.mark.parametrize("held", ["another layer", "its own labels", "a raster", "a log"])
def test_a_geopackage_that_holds_anything_else_is_kept(predict, raster, tmp_path, no_work, held):
    output = tmp_path / "cars.gpkg"
    if held == "a raster":
        write(output, scene([], SIZE), driver="GPKG")
    elif held != "its own labels":
        predict(raster, output)
    if held == "a log":
        (tmp_path / "cars.gpkg-wal").touch()
    elif held != "a raster":
        wkb, layer = shapely.to_wkb([shapely.Point(0, 0)]), "roads" if output.exists() else "cars"
        pyogrio.raw.write(output, wkb, [], [], layer=layer, geometry_type="Point", crs=UTM)
    before = output.read_bytes()
    with no_work():
        status, messages = predict(raster, output)
    assert status == 2 and "ick another name" in messages and output.read_bytes() == before


@pytest.mark.parametrize(
    ("output", "cause"),
    [
        ("a.shp", "suffix"),
        ("folder.gpkg", "is a folder"),
        ("scene.tif/a.csv", "Cannot write"),
        ("link.png", "is an input"),
        ("data.zip", "would be lost"),
        ("results.json", "belongs to a run"),
    ],
)
def test_a_wrong_output_is_refused_before_the_work(predict, raster, no_work, output, cause):
    folder = raster.parent
    (folder / "folder.gpkg").mkdir(), (folder / "checkpoints").mkdir()
    (folder / "link.png").hardlink_to(raster)
    with zipfile.ZipFile(folder / "data.zip", "w") as archive:
        archive.writestr("labels.txt", "")
    with no_work():
        status, messages = predict(raster, folder / output)
    assert status == 2 and cause in messages


def test_an_image_with_no_crs_lies_where_a_gis_shows_it(model_flags, tmp_path):
    Image.fromarray(scene(BOXES, SIZE)).save(image := tmp_path / "a.png")
    model, output = load(model_flags[2], config=model_flags[4]), tmp_path / "a.gpkg"
    for transform in (Affine.scale(1, -1), NORTH_UP):
        model.predict(image, output=output)
        assert_found_once(boxes_on(corners(read_layer(output)[1]), transform), BOXES)
        (tmp_path / "a.pgw").write_text("0.5\n0\n0\n-0.5\n500000.25\n4999999.75\n")


def test_a_failed_job_leaves_the_earlier_output(predict, raster, tmp_path):
    predict(raster, output := tmp_path / "cars.gpkg")
    before = output.read_bytes()
    raster.write_bytes(raster.read_bytes()[:-4000])
    status, messages = predict(raster, output)
    assert status == 2 and "scene.tif" in messages
    assert output.read_bytes() == before and set(tmp_path.iterdir()) == {raster, output}


@pytest.mark.slow
def test_a_plain_image_needs_no_geo_extra(model_flags, tmp_path):
    Image.fromarray(scene(BOXES, SIZE)).save(tmp_path / "a.png")
    code = (
        "import sys; sys.modules.update(rasterio=None, pyogrio=None); from rsjax.main import main;"
        "print([main([*sys.argv[2:], '--output', sys.argv[1] + suffix])"
        " for suffix in ('json', 'csv', 'gpkg')])"
    )
    words = [f"{tmp_path}/a.", *model_flags, "--input", tmp_path / "a.png"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run(
        [sys.executable, "-c", code, *words], env=environment, capture_output=True
    )
    assert done.stdout == b"[0, 0, 2]\n" and b"pip install rasterio pyogrio" in done.stderr
    assert len(json.loads((tmp_path / "a.json").read_text())) == 3


@pytest.mark.parametrize(
    ("name", "labels"),
    [
        ("a.GeoJSON", '{"type": "FeatureCollection", "name": "a", "features": [{"id": 1}]}'),
        ("a.csv", "image\tclass\tleft\r\na.tif\tcar\t4\r\n"),
        ("a.csv", "class,score,source,x1,y1,x2,y2,longitude,latitude,checked\n"),
        ("a.json", '\ufeff{\n  "images": [], "annotations": []}'),
    ],
)
def test_a_result_replaces_a_result_but_not_labels(model, tmp_path, no_work, name, labels):
    raster, output = write(tmp_path / 'é "b".tif', scene(BOXES, SIZE)), tmp_path / name
    for threshold in (1, None, None):
        model.predict(raster, output=output, threshold=threshold)
    output.write_bytes(labels.encode())
    with no_work(), pytest.raises(UserError, match="would be lost"):
        model.predict(raster, output=output)
    assert output.read_bytes() == labels.encode()


@pytest.mark.parametrize("suffix", ["json", "zip", "png"])
def test_the_layer_has_ground_coordinates_whatever_is_written(model, raster, suffix):
    layer = model.predict(raster, output=raster.with_name(f"out.{suffix}"))
    assert_found_once(boxes_on(layer.corners), BOXES)
