"""A checked and split data set as records that stand alone, ready to be written as shards."""

from rsjax.config import DataConfig
from rsjax.data.bands import indices
from rsjax.data.load import Data
from rsjax.data.records import Computed, Dataset, Raster, Record
from rsjax.data.scenes import Scene


def as_dataset(data: Data, config: DataConfig) -> Dataset:
    """Pixels keep their type and size, and only the chosen bands."""

    def standalone(scene: Scene) -> Record:
        stored = scene.picture.header
        rows = indices(stored.bands, config.bands, data.bands)
        nodata = tuple(stored.nodata[row] for row in rows)
        origins = tuple(stored.origins[row] for row in rows if stored.origins)
        header = stored._replace(bands=data.bands, nodata=nodata, origins=origins)

        def read() -> Raster:
            pixels, valid = scene.picture.open()((0, 0, *stored.size))
            return Raster(pixels[..., rows], valid)

        image, record = Computed(scene.digest, header, read), scene.record
        return Record(record.name, image, scene.objects, source=record.source, area=scene.area)

    splits = {name: tuple(map(standalone, s.scenes)) for name, s in data.splits.items() if s.scenes}
    return Dataset(data.class_names, data.bands, splits, data.protocols, data.published)
