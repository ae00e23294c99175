import dataclasses
import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import fsspec
import numpy as np
import pytest
import shapely
from etils.epath import backend

from rsjax.config import DataConfig
from rsjax.data import shards
from rsjax.data.readers import tfds
from rsjax.data.records import Computed, Dataset, Header, Raster, Record
from rsjax.errors import UserError
from rsjax.structs import Objects


def make_record(index, dtype="uint8", bands=3):
    rng = np.random.default_rng(index)
    count, odd = index % 3, index % 2
    pixels = rng.uniform(0, 255, (5 + index, 7, bands)).astype(dtype)
    pixels[-1] = np.nan if pixels.dtype.kind == "f" else 0
    raster = Raster(pixels, rng.random(pixels.shape[:2]) > 0.5 if odd else None)
    place = (0.1 / 3, ((1 / 3, 2.0),) * 4) if odd else ()
    roles = tuple(f"band_{band + 1}" for band in range(bands))
    header = Header((7, 5 + index), dtype, roles, (-9999.0 if odd else None,) * bands, *place)
    polygons = rng.random((count, 5, 2), np.float32)
    polygons[:1] = np.nan
    objects = Objects(
        rng.random((count, 4), np.float32),
        np.arange(count, dtype=np.int32),
        rng.random(count) > 0.5,
        polygons if odd else None,
    )
    area = (None, shapely.Polygon(), shapely.box(0, 0, 1 / 3, 4))[count]
    image = Computed(f"key {index}", header, lambda: raster)
    return Record(f"scène/{9 - index}", image, objects, source="s" if odd else None, area=area)


def make_dataset(*records):
    return Dataset(("car", " boat\n"), None, {"train": records})


def read(root):
    return tfds.read(DataConfig(name="tfds", root=str(root)))


def assert_same_arrays(ours, theirs):
    for got, expected in zip(ours, theirs, strict=True):
        np.testing.assert_array_equal(got, expected, strict=True)


def test_everything_comes_back_in_order(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(shards, "SHARD_BYTES", 2000)
    kinds = [("uint8", 3), ("uint16", 16), ("int16", 1), ("float32", 4), ("float64", 2)] * 2
    records = tuple(make_record(index, *kind) for index, kind in enumerate(kinds))
    splits = {"train": records[:8], "validation": (), "test": records[8:]}
    dataset = Dataset(("car", " boat\n"), ("red", "ir"), splits, ("dota",), published=True)
    folder = shards.write_shards(dataset, str(tmp_path))
    assert capsys.readouterr().out == ""
    assert list(tmp_path.iterdir()) == [Path(folder).parent]
    assert len(list(Path(folder).glob("*-train.array_record*"))) > 2

    back = read(tmp_path)
    assert dataclasses.replace(back, splits=splits) == dataset
    assert [(name, len(split)) for name, split in back.splits.items()] == [
        (name, len(split)) for name, split in splits.items()
    ]
    found = back.splits["train"] + back.splits["test"]
    with ThreadPoolExecutor(4) as pool:
        rasters = list(pool.map(lambda record: record.pixels.read(), found * 5))
    for got, raster, expected in zip(found * 5, rasters, records * 5, strict=True):
        assert (got.name, got.source, got.area) == (expected.name, expected.source, expected.area)
        assert (got.pixels.key, got.pixels.header) == (expected.pixels.key, expected.pixels.header)
        assert_same_arrays(got.objects, expected.objects)
        assert_same_arrays(raster, expected.pixels.read())
    assert_same_arrays(pickle.loads(pickle.dumps(found[1])).pixels.read(), rasters[1])


def test_labels_are_read_without_the_images_and_a_cut_shard_is_named(tmp_path):
    folder = shards.write_shards(make_dataset(make_record(1)), str(tmp_path))
    (shard,) = Path(folder).glob("*-train.array_record*")
    shard.write_bytes(shard.read_bytes()[:100])
    (record,) = read(folder).splits["train"]
    with pytest.raises(UserError, match="example 1 in the train split"):
        record.pixels.read()


def test_nothing_is_overwritten(tmp_path):
    shards.write_shards(make_dataset(make_record(1)), str(tmp_path))
    with pytest.raises(UserError, match="already exists"):
        shards.write_shards(make_dataset(make_record(2)), str(tmp_path))
    assert read(tmp_path).splits["train"][0].pixels.key == "key 1"


def test_a_failure_leaves_no_file(tmp_path):
    def fail():
        raise UserError("broken image")

    good = make_record(1)
    bad = dataclasses.replace(good, pixels=dataclasses.replace(good.pixels, read=fail))
    with pytest.raises(UserError, match=r"^broken image$"):
        shards.write_shards(make_dataset(good, bad), str(tmp_path))
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_an_image_past_the_limit_is_refused_unread(tmp_path):
    record = make_record(0)
    huge = Computed("key", record.pixels.header._replace(size=(30_000, 30_000)), None)
    with pytest.raises(UserError, match=r"2\.5 GiB.*1 GiB"):
        shards.write_shards(make_dataset(dataclasses.replace(record, pixels=huge)), str(tmp_path))


def test_an_output_that_is_a_file_is_refused(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(UserError, match="Cannot write"):
        shards.write_shards(make_dataset(make_record(1)), str(tmp_path / "file"))


def test_tfds_stays_off_gcs():
    core = shards.import_tfds().core
    assert core.utils.gcs_utils._is_gcs_disabled
    assert not core.visibility.DatasetType.COMMUNITY_PUBLIC.is_available()


def test_an_address_that_array_record_cannot_open_goes_through_the_cache(monkeypatch):
    class Bucket(type(fsspec.filesystem("memory"))):
        protocol, root_marker, store, pseudo_dirs = "s3", "", {}, [""]

        @classmethod
        def _strip_protocol(cls, path):
            return str(path).removeprefix("s3://").rstrip("/")

    monkeypatch.setattr(backend.fsspec_backend, "_get_filesystem", lambda name: Bucket())
    for index in (1, 2):  # The second replaces the first, whose copy must not be read again.
        Bucket.store.clear(), Bucket.pseudo_dirs.clear()
        record = make_record(index)
        shards.write_shards(make_dataset(record), "s3://bucket/sets")
        (back,) = read("s3://bucket/sets").splits["train"]
        assert_same_arrays(back.pixels.read(), record.pixels.read())
