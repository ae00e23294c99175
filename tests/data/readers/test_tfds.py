import io
import json

import numpy as np
import pytest
from PIL import Image

from rsjax.config import DataConfig
from rsjax.data.readers import tfds as reader
from rsjax.data.shards import import_tfds
from rsjax.errors import UserError

PIXELS = np.random.default_rng(0).integers(0, 256, (20, 40, 3), np.uint8)


def encoded(orientation=1):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(PIXELS).save(file := io.BytesIO(), "PNG", exif=exif)
    return file.getvalue()


def prepare(root, set_name, features, splits):
    tfds = import_tfds()
    with tfds.core.registered.skip_registration():

        class Builder(tfds.core.ShardBasedBuilder):
            name = set_name
            VERSION = tfds.core.Version("5.0.0")
            BUILDER_CONFIGS = (tfds.core.BuilderConfig(name="2007"),)

            def _info(self):
                return tfds.core.DatasetInfo(builder=self, features=features)

            def _shard_iterators_per_split(self, dl_manager):
                return {key: [lambda rows=rows: enumerate(rows)] for key, rows in splits.items()}

    builder = Builder(data_dir=root, file_format="array_record")
    builder.download_and_prepare(
        download_config=tfds.download.DownloadConfig(try_download_gcs=False)
    )
    return root / set_name / "2007" / "5.0.0"


def prepare_voc(root, image=None):
    tfds = import_tfds()
    from tensorflow_datasets.object_detection.voc import Voc

    def example(name, objects, orientation=1):
        return {
            "image": io.BytesIO(image or encoded(orientation)),
            "image/filename": f"{name}.jpg",
            "objects": objects,
            "labels": [],
            "labels_no_difficult": [],
        }

    box = tfds.features.BBox(ymin=0.125, xmin=0.25, ymax=0.5, xmax=0.75)
    car = {"label": "car", "bbox": box, "pose": "left", "is_truncated": True, "is_difficult": False}
    splits = {
        "train": [example("a", [car, car | {"is_difficult": True}]), example("b", [], 6)],
        "validation": [example("c", [car])],
        "test": [example("d", [])],
    }
    return prepare(root, "voc", Voc(data_dir=root).info.features, splits)


def read(root):
    return reader.read(DataConfig(name="tfds", root=str(root)))


def test_voc_from_the_catalogue(tmp_path):
    prepare_voc(tmp_path)
    dataset = read(tmp_path)
    assert (dataset.protocols, dataset.published) == (("voc07",), True)
    assert list(dataset.splits) == ["train", "validation"]
    assert "test has no labels" in dataset.problems[0].message
    labelled, turned = dataset.splits["train"]
    assert (labelled.name, labelled.normalised) == ("a", True)
    assert labelled.objects.boxes.tolist() == [[0.25, 0.125, 0.75, 0.5]] * 2
    assert [dataset.class_names[label] for label in labelled.objects.labels] == ["car", "car"]
    assert labelled.objects.difficult.tolist() == [False, True]
    np.testing.assert_array_equal(labelled.pixels.read().pixels, PIXELS)
    assert turned.objects.boxes.shape == (0, 4)
    assert turned.pixels.header.size == (20, 40)
    np.testing.assert_array_equal(turned.pixels.read().pixels, np.rot90(PIXELS, -1))
    assert turned.pixels.key != labelled.pixels.key == dataset.splits["validation"][0].pixels.key


def test_a_crowd_is_difficult(tmp_path):
    kinds = import_tfds().features
    fields = {"bbox": kinds.BBoxFeature(), "label": kinds.ClassLabel(names=["person"])}
    objects = kinds.Sequence(fields | {"is_crowd": np.bool_})
    rows = [
        {"bbox": kinds.BBox(0.0, 0.0, 1.0, 1.0), "label": 0, "is_crowd": flag} for flag in (1, 0)
    ]
    splits = {"train": [{"image": io.BytesIO(encoded()), "objects": rows}]}
    prepare(
        tmp_path, "coco", kinds.FeaturesDict({"image": kinds.Image(), "objects": objects}), splits
    )
    assert read(tmp_path).splits["train"][0].objects.difficult.tolist() == [True, False]


def test_a_broken_image_is_named(tmp_path):
    record = read(prepare_voc(tmp_path, encoded()[:-200])).splits["train"][0]
    with pytest.raises(UserError, match="image a in the train split"):
        record.pixels.read()


def test_tfrecord_is_told_how_to_prepare_again(tmp_path):
    info = prepare_voc(tmp_path) / "dataset_info.json"
    info.write_text(json.dumps(json.loads(info.read_text()) | {"fileFormat": "tfrecord"}))
    with pytest.raises(UserError, match="tfds build voc/2007 --file_format=array_record"):
        read(tmp_path)
    info.write_text("{")
    with pytest.raises(UserError, match="Cannot read"):
        read(tmp_path)


def test_the_root_must_hold_one_detection_set(tmp_path):
    with pytest.raises(UserError, match="found nothing"):
        read(tmp_path)
    features = import_tfds().features.FeaturesDict({"number": np.int64})
    prepare(tmp_path, "numbers", features, {"train": [{"number": 1}]})
    with pytest.raises(UserError, match=r"not a detection set.*number"):
        read(tmp_path)
    prepare_voc(tmp_path)
    with pytest.raises(UserError, match=r"numbers.*voc"):
        read(tmp_path)
