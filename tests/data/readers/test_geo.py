import json
import socket

import numpy as np
import pyogrio.raw
import pytest
import rasterio
import rasterio.warp
import shapely
from rasterio import Affine

from rsjax.config import DataConfig
from rsjax.data.readers import geo
from rsjax.data.readers.geo_shapes import MOST_POINTS, outline
from rsjax.errors import UserError

UTM = "EPSG:32616"
NORTH_UP = Affine(0.5, 0, 500_000, 0, -0.5, 4_000_000)
CAR, BOAT = shapely.box(10, 20, 14, 28), shapely.box(50, 50, 70, 60)

pytestmark = pytest.mark.filterwarnings("ignore:'crs' was not provided", "ignore:Use `@`")


def write_raster(path, transform=NORTH_UP, crs=UTM):
    path.parent.mkdir(parents=True, exist_ok=True)
    rasterio.open(path, "w", "GTiff", 100, 80, 1, crs, transform, "uint16").close()


def shifted(pixels):
    return Affine(0.5, 0, NORTH_UP.c + pixels / 2, 0, -0.5, NORTH_UP.f)


def on_ground(shapes, crs=UTM, transform=NORTH_UP):
    def move(points):
        a, b, c, d, e, f = transform[:6]
        x, y = points.T
        return np.transpose(rasterio.warp.transform(UTM, crs, a * x + b * y + c, d * x + e * y + f))

    return shapely.transform(np.array(shapes, object), move)


def write_labels(path, shapes, crs=UTM, transform=NORTH_UP, stated=True, layer=None, **fields):
    pyogrio.raw.write(
        path,
        shapely.to_wkb(on_ground(shapes, crs, transform)),
        [np.array(values) for values in fields.values()],
        list(fields),
        layer=layer,
        geometry_type="Polygon" if path.suffix == ".shp" else "Unknown",
        crs=crs if stated else None,
    )


def read(root, **options):
    return geo.read(DataConfig(name="geo", root=root and str(root), **options))


def only(dataset):
    (record,) = dataset.splits["train"]
    return record


def lines(problems, severity):
    return [problem.line for problem in problems if problem.severity == severity]


@pytest.fixture
def root(tmp_path):
    write_raster(tmp_path / "scene.tif")
    return tmp_path


@pytest.mark.parametrize("suffix", ["geojson", "gpkg", "shp"])
@pytest.mark.parametrize("crs", [UTM, "EPSG:4326", "EPSG:3857", "EPSG:32617"])
def test_labels_in_any_crs_return_to_their_pixels_on_a_rotated_raster(tmp_path, suffix, crs):
    rng = np.random.default_rng(list((suffix + crs).encode()))
    angle = rng.uniform(0, 2 * np.pi)
    cos, sin = np.cos(angle) / 2, np.sin(angle) / 2
    transform = Affine(cos, sin, NORTH_UP.c, sin, -cos, NORTH_UP.f)
    corners = rng.uniform(0, 80, (20, 1, 2)) + rng.uniform(-9, 9, (20, 3, 2))
    corners[:, 0] = corners[:, 0].clip(1, 79)
    write_raster(tmp_path / "scene.tif", transform)
    write_labels(tmp_path / f"other_name.{suffix}", shapely.polygons(corners), crs, transform)
    before = sorted(tmp_path.iterdir())
    dataset = read(tmp_path)
    objects = only(dataset).objects
    assert (dataset.class_names, dataset.problems) == (("object",), ())
    expected = np.hstack([corners.min(axis=1), corners.max(axis=1)])
    np.testing.assert_allclose(objects.boxes, expected, atol=1e-3)
    np.testing.assert_allclose(np.sort(objects.polygons, 1), np.sort(corners, 1), atol=1e-3)
    assert objects.lines.tolist() == list(range(1, 21))
    assert sorted(tmp_path.iterdir()) == before


@pytest.mark.parametrize("seed", range(20))
def test_an_outline_is_small_and_keeps_the_box(seed):
    rng = np.random.default_rng(seed)
    centres = shapely.points(rng.uniform(0, 50, (1 + seed % 3, 2)))
    shape = shapely.union_all(shapely.buffer(centres, 9, quad_segs=1 + seed))
    points = outline(shape)
    assert len(points) <= MOST_POINTS
    assert shapely.Polygon(points).bounds == shape.bounds
    assert shapely.Polygon(points).area > 0.95 * shape.area


def test_objects_go_to_every_raster_they_touch_and_folders_give_splits(tmp_path):
    write_raster(tmp_path / "train" / "a.tif")
    write_raster(tmp_path / "val" / "a.tif", shifted(100))
    write_raster(tmp_path / "test" / "far.tif", crs="EPSG:32646")
    shapes = [shapely.box(x1, 0, x2, 9) for x1, x2 in [(90, 110), (90, 100), (201, 203)]]
    write_labels(tmp_path / "labels.gpkg", shapes, "EPSG:4326")
    dataset = read(tmp_path)
    (train,), (validation,), (test,) = dataset.splits.values()
    assert (train.name, validation.name, test.name) == ("train/a", "val/a", "far")
    assert (train.objects.lines.tolist(), test.objects.boxes.shape) == ([1, 2], (0, 4))
    np.testing.assert_allclose(validation.objects.boxes, [[-10, 0, 10, 9]], atol=1e-3)
    assert lines(dataset.problems, "warning") == [3]


@pytest.mark.parametrize("suffix", ["geojson", "gpkg"])
def test_a_bad_feature_shifts_no_other(root, suffix):
    line = shapely.LineString([(0, 0), (5, 5)])
    shapes = [shapely.Point(5, 5), CAR, None, line, shapely.Polygon(), BOAT, CAR | BOAT]
    kinds = np.array(["a", "car ", "a", "a", "a", None, "boat"], object)
    write_labels(root / f"labels.{suffix}", shapes, kind=kinds)
    dataset = read(root, class_field="kind")
    record = only(dataset)
    assert dataset.class_names == ("boat", "car")
    assert (record.objects.lines.tolist(), record.objects.labels.tolist()) == ([2, 7], [1, 0])
    assert record.objects.boxes.tolist() == [[10, 20, 14, 28], [10, 20, 70, 60]]
    assert lines(dataset.problems, "warning") == [1, 3, 4, 5]
    assert lines(record.problems, "error") == [6]


def test_unreadable_geojson_features_are_errors(root):
    write_labels(path := root / "labels.geojson", [CAR])
    content = json.loads(path.read_text())
    rings = [[[0, 0]], [["a", 0]] * 4, [[0, 0], [1, float("inf")], [1, 1], [0, 0]]]
    bad = [{"geometry": {"type": "Polygon", "coordinates": [ring]}} for ring in rings]
    content["features"][:0] = [7, {}, *bad]
    path.write_text(json.dumps(content))
    dataset = read(root)
    assert lines(dataset.problems, "error") == [1, 2, 3, 4, 5]
    assert only(dataset).objects.lines.tolist() == [6]


def test_class_fields(root):
    write_labels(root / "labels.shp", [CAR, BOAT], class_id=[10.0, 2.0], fid_=[1, 2])
    assert "such as class_id," in read(root).problems[0].message
    assert read(root, class_field="class_id").class_names == ("2", "10")
    with pytest.raises(UserError, match="Did you mean class_id"):
        read(root, class_field="class")


@pytest.mark.parametrize("suffix", ["geojson", "shp", "gpkg"])
def test_a_missing_crs_is_resolved_only_when_one_fits(root, suffix):
    write_labels(root / f"labels.{suffix}", [CAR], stated=False)
    dataset = read(root)
    assert only(dataset).objects.boxes.tolist() == [[10, 20, 14, 28]]
    assert UTM in dataset.problems[0].message
    write_raster(root / "next_zone.tif", crs="EPSG:32617")
    with pytest.raises(UserError, match=r"no CRS.*32617.*32616"):
        read(root)
    write_raster(root / "elsewhere" / "a.tif", shifted(5000))
    with pytest.raises(UserError, match=r"no CRS.*no raster"):
        read(root, images="elsewhere")


def test_layers_and_areas(root):
    write_raster(root / "unlabelled.tif", shifted(1000))
    path = root / "project.gpkg"
    write_labels(path, [CAR], layer="cars")
    pyogrio.raw.write(path, None, [np.array([1])], ["style"], layer="layer_styles")
    assert read(root).splits["train"][0].area is None
    bow_tie = shapely.Polygon([(60, 0), (80, 20), (80, 0), (60, 20)])
    write_labels(path, [shapely.box(-9, -9, 40, 40), bow_tie], "EPSG:4326", layer="Labelled areas")
    with pytest.raises(UserError, match=r"data\.areas=Labelled areas"):
        read(root)
    scene, unlabelled = read(root, areas="Labelled areas").splits["train"]
    assert scene.area.is_valid and unlabelled.area.is_empty
    assert scene.area.area == pytest.approx(40 * 40 + 200, abs=0.1)
    write_labels(path, [BOAT, BOAT], layer="boats")
    with pytest.raises(UserError, match="2 layers: cars, boats"):
        read(root, areas="Labelled areas")
    with pytest.raises(UserError, match="Did you mean boats"):
        read(root, layer="boat")
    assert len(read(root, layer="boats").splits["train"][0].objects.boxes) == 2


@pytest.mark.parametrize("name", ["aoi.geojson", "done.shp"])
def test_a_file_of_areas_never_becomes_objects(root, name):
    write_labels(root / "labels.geojson", [CAR, BOAT, shapely.box(1, 1, 3, 3)])
    write_labels(root / name, [shapely.box(0, 0, 75, 75)])
    with pytest.raises(UserError, match=f"data.areas=.*{name}"):
        read(root)
    record = only(read(root, areas=name))
    assert (len(record.objects.boxes), record.area.area) == (3, 75 * 75)
    assert len(only(read(root, labels=name)).objects.boxes) == 1


def test_an_object_in_two_files_is_read_once(root):
    write_labels(root / "a.gpkg", [CAR])
    write_labels(root / "b.geojson", [BOAT, CAR], "EPSG:4326")
    record = only(read(root))
    assert (len(record.objects.boxes), lines(record.problems, "warning")) == (2, [2])


@pytest.mark.parametrize(("second", "ir"), [("scene_t.tif", "_t"), ("heat/scene.tif", "heat")])
def test_a_second_modality(root, second, ir):
    write_raster(root / second)
    write_labels(root / "labels.gpkg", [CAR])
    assert only(read(root, ir=ir)).pixels == (root / "scene.tif", root / second)


def test_files_can_be_named_with_no_root(root, monkeypatch):
    write_labels(root / "labels.shp", [CAR])
    monkeypatch.chdir(root)
    assert only(read(None, images="scene.tif", labels="labels.shp")).name == "scene"


def test_a_raster_with_no_place_is_an_error_of_its_own(root):
    write_labels(root / "labels.gpkg", [CAR])
    write_raster(root / "photo.tif", crs=None)
    photo, scene = read(root).splits["train"]
    assert ("no CRS" in photo.problems[0].message, len(scene.objects.boxes)) == (True, 1)


@pytest.mark.parametrize("suffix", ["geojson", "gpkg", "shp", "shx", "dbf"])
def test_a_truncated_label_file_is_named(root, suffix):
    path = root / f"labels.{suffix}"
    whole = path.with_suffix(".shp") if suffix in ("shx", "dbf") else path
    write_labels(whole, [CAR, BOAT] * 9, number=range(18))
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(UserError, match=whole.name):
        read(root)


@pytest.mark.parametrize("name", ["a.geojson", "a.gpkg", "a.shp", "linked.geojson"])
def test_labels_that_point_to_a_server_are_not_followed(root, monkeypatch, name):
    monkeypatch.setenv("GDAL_HTTP_TIMEOUT", "1")
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"http://127.0.0.1:{server.getsockname()[1]}/a"
        linked = {"features": [], "crs": {"type": "link", "properties": {"href": address}}}
        source = f'<OGRVRTLayer name="a"><SrcDataSource>{address}</SrcDataSource></OGRVRTLayer>'
        virtual = f"<OGRVRTDataSource>{source}</OGRVRTDataSource>"
        (root / name).write_text(json.dumps(linked) if "linked" in name else virtual)
        with pytest.raises(UserError, match=name):
            read(root)
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


@pytest.mark.realdata
def test_solaris(real_data):
    folder = real_data / "geotiff" / "solaris"
    counts = {record.name: len(record.objects.boxes) for record in read(folder).splits["train"]}
    assert counts == {"ms1": 0, "sample_geotiff": 43, "sample_geotiff_custom_proj": 19}
    record = only(read(folder, images="sample_geotiff.tif", labels="geotiff_labels.geojson"))
    assert len(record.objects.boxes) == 43
