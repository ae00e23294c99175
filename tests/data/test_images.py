import math
import socket
import struct
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import rasterio
from PIL import Image, ImageOps
from rasterio import Affine
from rasterio.enums import ColorInterp

from rsjax.data.images import is_windowed, read_header, read_image, read_window
from rsjax.errors import UserError
from rsjax.structs import RGB

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")


def noise(bands, dtype="uint8", size=(24, 40)):
    top = 250 if dtype == "uint8" else 30_000
    return np.random.default_rng(0).uniform(1, top, (*size, bands)).astype(dtype)


def write(path, pixels, tags=None, descriptions=None, driver="GTiff", **options):
    height, width, count = pixels.shape
    with rasterio.open(path, "w", driver, width, height, count, dtype=pixels.dtype, **options) as f:
        if tags:
            f.colorinterp = [ColorInterp[tag] for tag in tags.split()]
        if descriptions:
            f.descriptions = descriptions
        f.write(pixels.transpose(2, 0, 1))
    return path


def read(path):
    header, raster = read_image(path)
    assert header == read_header(path)
    assert raster.pixels.shape == (*header.size[::-1], len(header.bands))
    assert raster.pixels.dtype == header.dtype
    return header, raster


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "int16", "float32", "float64"])
@pytest.mark.parametrize("bands", [1, 3, 4, 17])
def test_a_tiff_keeps_its_depth_whole_and_by_window(tmp_path, dtype, bands):
    pixels = noise(bands, dtype)
    path = write(tmp_path / "a #1!.jpg", pixels, nodata=7)
    header, raster = read(path)
    np.testing.assert_array_equal(raster.pixels, pixels)
    assert (header.nodata, raster.valid, header.footprint) == ((7,) * bands, None, None)
    assert is_windowed(path)
    with ThreadPoolExecutor(4) as pool:
        parts = list(pool.map(lambda x: read_window(path, header, (x, 3, x + 9, 20)), range(8)))
    for x, part in enumerate(parts):
        np.testing.assert_array_equal(part.pixels, pixels[3:20, x : x + 9])
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
@pytest.mark.parametrize("bands", [1, 2, 3, 4])
def test_a_png_keeps_its_depth_whatever_its_suffix(tmp_path, dtype, bands):
    path = write(tmp_path / "a.tif", noise(bands, dtype), driver="PNG")
    header, raster = read(path)
    np.testing.assert_array_equal(raster.pixels, noise(bands, dtype))
    assert header.bands == [("grey",), ("band_1", "band_2"), RGB, (*RGB, "ir")][bands - 1]
    assert not is_windowed(path)


@pytest.mark.parametrize(
    ("tags", "descriptions", "roles"),
    [
        ("blue green red", None, "blue green red"),
        ("blue green red undefined", None, "blue green red ir"),
        ("gray undefined undefined", ("NIR", "Red", "Green"), "ir red green"),
        ("gray undefined undefined", ("red", "red", "red edge"), "red band_2 band_3"),
        ("gray", ("Near-infrared",), "ir"),
        ("gray undefined undefined undefined", None, "band_1 band_2 band_3 band_4"),
        ("red green blue undefined undefined", None, "red green blue band_4 band_5"),
    ],
)
def test_roles(tmp_path, tags, descriptions, roles):
    path = write(tmp_path / "a.tif", noise(len(tags.split()), "uint16"), tags, descriptions)
    assert read_header(path).bands == tuple(roles.split())


@pytest.mark.parametrize("driver", ["GTiff", "PNG"])
@pytest.mark.parametrize(("dtype", "opaque"), [("uint8", 255), ("uint16", 255), ("uint16", 65535)])
def test_true_alpha_is_a_mask(tmp_path, driver, dtype, opaque):
    pixels = noise(4, dtype)
    pixels[..., 3], pixels[:20, :, 3] = opaque, 0
    header, raster = read(write(tmp_path / "a", pixels, "red green blue alpha", driver=driver))
    assert header.bands == RGB
    np.testing.assert_array_equal(raster.pixels, pixels[..., :3])
    np.testing.assert_array_equal(raster.valid, pixels[..., 3] > 0)


@pytest.mark.parametrize("internal", [True, False])
def test_a_mask_band(tmp_path, internal):
    path, valid = write(tmp_path / "a.tif", noise(3)), noise(1)[..., 0] > 99
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=internal), rasterio.open(path, "r+") as file:
        file.write_mask(valid)
    np.testing.assert_array_equal(read(path)[1].valid, valid)


@pytest.mark.parametrize("suffix", ["png", "tif", "bmp"])
def test_a_palette_becomes_rgb(tmp_path, suffix):
    image = Image.fromarray(noise(3)).quantize(16)
    image.save(path := tmp_path / f"a.{suffix}")
    np.testing.assert_array_equal(read(path)[1].pixels, image.convert("RGB"))


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
def test_orientation_is_applied_except_in_tiff(tmp_path, suffix, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(noise(3)).save(path := tmp_path / f"a.{suffix}", exif=exif)
    with Image.open(path) as image:
        expected = noise(3) if suffix == "tif" else ImageOps.exif_transpose(image)
    np.testing.assert_array_equal(read(path)[1].pixels, expected)


@pytest.mark.parametrize(
    ("crs", "transform", "metres"),
    [
        ("EPSG:32616", Affine(0.5, 0, 5e5, 0, -0.5, 4e6), 0.5 / 0.9996),
        ("EPSG:32616", Affine(0.3, 0.4, 5e5, 0.4, -0.3, 4e6), 0.5 / 0.9996),
        ("EPSG:2263", Affine(1, 0, 1e6, 0, -1, 2e5), 0.3048),
        ("EPSG:4326", Affine(1e-5, 0, 10, 0, -1e-5, 0), math.sqrt(1.11319 * 1.10574)),
        # At 60° north, where the ellipsoid's mean radius is 1.00167 of the equator's.
        ("EPSG:3857", Affine(1, 0, 0, 0, -1, 8_399_738), 0.5 * 1.00167),
    ],
)
def test_ground_resolution_is_in_metres(tmp_path, crs, transform, metres):
    header = read_header(write(tmp_path / "a.tif", noise(1), crs=crs, transform=transform))
    assert header.ground_resolution == pytest.approx(metres, rel=1e-4)


def test_footprint(tmp_path):
    path = write(tmp_path / "a.tif", noise(1), crs=4326, transform=Affine(1, 0, 10, 0, -1, 50))
    assert read_header(path).footprint == ((10, 50), (50, 50), (50, 26), (10, 26))


@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        ("uint8", {"driver": "JPEG"}),
        ("uint8", {"driver": "PNG"}),
        ("uint16", {"driver": "PNG"}),
        ("uint16", {}),
        ("uint8", {"compress": "jpeg", "tiled": True}),
        ("uint8", {"compress": "deflate"}),
    ],
)
def test_a_truncated_file_is_named(tmp_path, dtype, options):
    path = write(tmp_path / "cut", noise(3, dtype, (96, 96)), **options)
    content = path.read_bytes()
    for length in (0, 6, 30, len(content) // 2, len(content) - 100):
        path.write_bytes(content[:length])
        with pytest.raises(UserError, match="cut"):
            read_image(path)


def test_limits_are_applied_from_the_header(tmp_path):
    def sparse(width, height, count, dtype="uint8"):
        path, options = tmp_path / "a.tif", {"dtype": dtype, "tiled": True, "sparse_ok": True}
        rasterio.open(path, "w", "GTiff", width, height, count, **options).close()
        return path

    for shape, message in [
        ((40_000, 40_000, 1), "too large to decode whole"),
        ((20_000, 20_000, 16, "float32"), "too large to decode whole"),
        ((1_000_001, 1, 1), "1,000,000"),
        ((1, 1, 1025), "1,024"),
        ((1, 1, 1, "complex64"), "complex"),
    ]:
        with pytest.raises(UserError, match=message):
            read_image(sparse(*shape))
    path = sparse(40_000, 40_000, 1)
    assert read_window(path, read_header(path), (39_990, 0, 40_000, 5)).pixels.shape == (5, 10, 1)

    png = write(tmp_path / "a.png", noise(1), driver="PNG").read_bytes()
    chunk = b"IHDR" + struct.pack(">II", 30_001, 30_000) + png[24:29]
    path.write_bytes(png[:12] + chunk + struct.pack(">I", zlib.crc32(chunk)) + png[33:])
    with pytest.raises(UserError, match="too large to decode whole"):
        read_header(path)


@pytest.mark.parametrize("through", ["a.tif", "a.tif.ovr", "a.tif.msk", "tag"])
def test_a_file_that_points_to_a_server_is_not_followed(tmp_path, monkeypatch, through):
    monkeypatch.setenv("GDAL_HTTP_TIMEOUT", "1")
    path = write(tmp_path / "a.tif", noise(4, size=(600, 600)))
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"/vsicurl/http://127.0.0.1:{server.getsockname()[1]}/a.tif"
        if through == "tag":
            with rasterio.open(path, "r+") as file:
                file.update_tags(ns="OVERVIEWS", OVERVIEW_FILE=address)
        else:
            (tmp_path / through).write_text(
                '<VRTDataset rasterXSize="300" rasterYSize="300"><VRTRasterBand band="1">'
                f"<SimpleSource><SourceFilename>{address}</SourceFilename></SimpleSource>"
                "</VRTRasterBand></VRTDataset>"
            )
        with pytest.raises(UserError, match=r"a\.tif"):
            read_image(path)
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_only_deep_files_need_the_geo_extra(tmp_path, monkeypatch):
    plain = write(tmp_path / "a.png", noise(3), driver="PNG")
    deep = write(tmp_path / "b.png", noise(3, "uint16"), driver="PNG")
    monkeypatch.delitem(sys.modules, "rsjax.data.rasters", raising=False)
    monkeypatch.setitem(sys.modules, "rasterio", None)
    read(plain)
    with pytest.raises(UserError, match=r"b\.png.*pip install rasterio"):
        read(deep)


@pytest.mark.realdata
@pytest.mark.parametrize(
    ("name", "bands", "nodata", "masked", "metres"),
    [
        ("rasterio/RGBA.uint16", RGB[::-1], None, True, 1.38),
        ("rasterio/all-nodata", (*RGB[::-1], "ir"), 0, False, 3),
        ("rasterio/cogeo", RGB, None, False, 0.47),
        ("rasterio/float_nan", ("grey",), None, False, None),
        ("deepforest/OSBS_029", RGB, 255, False, 0.1),
        ("solaris/sample_geotiff_custom_proj", RGB, -9999, False, 30),
    ],
)
def test_real_rasters(real_data, name, bands, nodata, masked, metres):
    header, raster = read(real_data / "geotiff" / f"{name}.tif")
    assert (header.bands, header.nodata[0], raster.valid is not None) == (bands, nodata, masked)
    assert header.ground_resolution == pytest.approx(metres, abs=0.005)
