"""A small MKD-Net on generated RGB and IR scenes. Needs no download and no GPU."""

from ml_collections import ConfigDict


def get_config(recipe: str = "cpu") -> ConfigDict:
    config = ConfigDict({"recipe": recipe})
    config.data = {"name": "synthetic", "image_size": 128, "synthetic": {"size": 128}}
    config.detector = {"name": "mkdnet", "width": 0.125, "stem_stride": 4, "depth": 2}
    config.augment = {"crop_sides": (0.9, 1.0, 1.1)}
    config.train = {"steps": 800, "batch_size": 8, "eval_every": 200}
    return config
