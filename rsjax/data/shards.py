"""A data set as TFDS ArrayRecord shards, written and read back without TensorFlow.

Each split has a twin with no pixels, such as `train_labels`, so that reading the labels of a large
set does not fetch its images.
"""

import contextlib
import functools
import io
import json
import tempfile
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import shapely
from etils import epath

from rsjax.data.records import Computed, Dataset, Header, Raster, Record
from rsjax.data.staging import any_path, writable
from rsjax.errors import UserError
from rsjax.progress import progress
from rsjax.structs import Objects

NAME, VERSION = "rsjax_shards", "1.0.0"
MOST_IMAGE_BYTES = 2**30
"""An example is one protocol buffer, which must stay well under 2 GiB."""
SHARD_BYTES = 2**27
"""Of pixels before compression. TFDS holds a whole shard in memory as it writes."""


def import_tfds() -> Any:
    """Late, since it takes seconds, and without the community index, which lives on GCS."""
    import tensorflow_datasets as tfds

    visibility = tfds.core.visibility
    visibility.set_availables([visibility.DatasetType.TFDS_PUBLIC])
    return tfds


def write_shards(dataset: Dataset, output: str) -> str:
    """Writes a checked set below `output`, whole or not at all, and returns the prepared folder."""
    root = any_path(output)
    folder = root / NAME / VERSION
    shards = {name: _shards(records) for name, records in dataset.splits.items() if records}
    try:
        if folder.exists():
            raise UserError(f"{folder} already exists. Remove it, or choose another output.")
        total = sum(map(len, dataset.splits.values()))
        with (
            writable(folder) as local,
            progress("Writing shards", total=total) as bar,
            contextlib.redirect_stdout(None),  # TFDS prints its own account of the work.
        ):
            _prepare(dataset, shards, local.parent.parent, bar.update)
    except (OSError, ImportError) as error:
        raise UserError(f"Cannot write {folder}: {error}.") from None
    return str(folder)


def read_shards(builder: Any) -> Dataset:
    """What `write_shards` wrote, with pixels that are read when asked for."""
    facts = builder.info.metadata
    splits: dict[str, tuple[Record, ...]] = dict.fromkeys(facts["splits"], ())
    for name in splits.keys() & builder.info.splits.keys():
        images, labels = Examples(builder, name), Examples(builder, f"{name}_labels")
        splits[name] = tuple(
            _record(labels[index], functools.partial(_raster, images, index))
            for index in progress("Reading labels", range(len(labels)))
        )
    bands = None if facts["bands"] is None else tuple(facts["bands"])
    return Dataset(
        tuple(facts["class_names"]), bands, splits, tuple(facts["protocols"]), facts["published"]
    )


class Examples:
    """One split's examples, with no feature decoded. Any number of threads may read them."""

    def __init__(self, builder: Any, split: str) -> None:
        self.place = f"the {split} split of {builder.data_dir}"
        # TFDS can parse without decoding too, but only with TensorFlow.
        raw = import_tfds().decode.DeserializeMethod.RAW_BYTES
        self._source = builder.as_data_source(split=split, deserialize_method=raw)

    def __len__(self) -> int:
        return len(self._source)

    def __getitem__(self, index: int) -> Mapping[str, Sequence[Any]]:
        """Each feature's values, as a flat list."""
        from tensorflow_datasets.proto import tf_example_pb2

        try:
            features = tf_example_pb2.Example.FromString(self._source[index]).features.feature
        except (RuntimeError, IndexError, ValueError) as error:
            raise UserError(
                f"Cannot read example {index + 1} in {self.place}: {error}. Prepare it again."
            ) from None
        return {
            name: getattr(feature, feature.WhichOneof("kind")).value
            for name, feature in features.items()
        }


def _computed(record: Record) -> Computed:
    assert isinstance(record.pixels, Computed) and not record.normalised
    return record.pixels


def _shards(records: Sequence[Record]) -> list[list[Record]]:
    shards: list[list[Record]] = []
    room = 0
    for record in records:
        header = _computed(record).header
        depth = len(header.bands) * np.dtype(header.dtype).itemsize
        size = header.size[0] * header.size[1] * depth
        if size > MOST_IMAGE_BYTES:
            raise UserError(
                f"{record.name} takes {size / 2**30:.1f} GiB, and an image in a shard may take "
                f"{MOST_IMAGE_BYTES >> 30} GiB. Cut it into parts, or train from its folder."
            )
        if size > room:
            shards.append([])
            room = SHARD_BYTES
        shards[-1].append(record)
        room -= size
    return shards


def _prepare(
    dataset: Dataset,
    shards: Mapping[str, Sequence[Sequence[Record]]],
    root: epath.Path,
    advance: Callable[[], object],
) -> None:
    tfds = import_tfds()
    tensor = tfds.features.Tensor
    features = {
        **dict.fromkeys(("about", "pixels", "valid", "area"), tensor(shape=(), dtype=np.str_)),
        "boxes": tensor(shape=(None, 4), dtype=np.float32),
        "labels": tensor(shape=(None,), dtype=np.int32),
        "difficult": tensor(shape=(None,), dtype=np.bool_),
        "polygons": tensor(shape=(None, 2), dtype=np.float32),
    }
    facts = tfds.core.MetadataDict(
        class_names=dataset.class_names,
        bands=dataset.bands,
        splits=list(dataset.splits),
        protocols=dataset.protocols,
        published=dataset.published,
        edition=uuid.uuid4().hex,  # So that a cached copy of an earlier one is noticed.
    )

    def images(records: Sequence[Record]) -> Iterator[tuple[int, dict[str, Any]]]:
        for index, record in enumerate(records):
            yield index, _example(record) | _encoded(_computed(record).read())
            advance()

    def labels(records: Sequence[Record]) -> Iterator[tuple[int, dict[str, Any]]]:
        return enumerate(map(_example, records))

    generators = {
        name + suffix: [functools.partial(examples, part) for part in parts]
        for name in shards
        for suffix, examples, parts in (
            ("", images, shards[name]),
            ("_labels", labels, [dataset.splits[name]]),
        )
    }

    # TFDS's other kind of builder shuffles, and needs TensorFlow once a split passes 1000 MiB.
    with tfds.core.registered.skip_registration():

        class Builder(tfds.core.ShardBasedBuilder):  # type: ignore[name-defined]
            name = NAME
            VERSION = tfds.core.Version(VERSION)

            def _info(self) -> Any:
                described = tfds.features.FeaturesDict(features)
                return tfds.core.DatasetInfo(builder=self, features=described, metadata=facts)

            def _shard_iterators_per_split(self, dl_manager: Any) -> Any:
                return generators

    with tempfile.TemporaryDirectory() as unused:  # Or TFDS leaves a `downloads` in the output.
        Builder(data_dir=root, file_format="array_record").download_and_prepare(
            download_dir=unused,
            download_config=tfds.download.DownloadConfig(try_download_gcs=False),
        )


def _example(record: Record) -> dict[str, Any]:
    image, objects = _computed(record), record.objects
    polygons = objects.polygons
    about = {
        "name": record.name,
        "key": image.key,
        "source": record.source,
        "header": image.header._asdict(),
        "points": None if polygons is None else polygons.shape[1],
    }
    return {
        "about": json.dumps(about, default=np.generic.item),
        "pixels": b"",
        "valid": b"",
        "area": b"" if record.area is None else record.area.wkb,
        "boxes": objects.boxes.astype(np.float32),
        "labels": objects.labels.astype(np.int32),
        "difficult": objects.difficult,
        "polygons": np.asarray([] if polygons is None else polygons, np.float32).reshape(-1, 2),
    }


def _record(example: Mapping[str, Sequence[Any]], read: Callable[[], Raster]) -> Record:
    about = json.loads(example["about"][0])
    header = Header(**{field: _frozen(value) for field, value in about["header"].items()})
    boxes = np.array(example["boxes"], np.float32).reshape(-1, 4)
    points = np.array(example["polygons"], np.float32)
    objects = Objects(
        boxes,
        np.array(example["labels"], np.int32),
        np.array(example["difficult"], bool),
        None if about["points"] is None else points.reshape(len(boxes), about["points"], 2),
    )
    image = Computed(about["key"], header, read)
    area = shapely.from_wkb(example["area"][0] or None)
    return Record(about["name"], image, objects, source=about["source"], area=area)


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value


def _encoded(raster: Raster) -> dict[str, bytes]:
    """As `.npy` files, which keep any type and shape. ArrayRecord compresses them."""
    files = {}
    for name, array in raster._asdict().items():
        if array is not None:
            np.save(file := io.BytesIO(), array, allow_pickle=False)
            files[name] = file.getvalue()
    return files


def _raster(examples: Examples, index: int) -> Raster:
    example = examples[index]
    pixels, valid = example["pixels"][0], example["valid"][0]
    return Raster(np.load(io.BytesIO(pixels)), np.load(io.BytesIO(valid)) if valid else None)
