"""A small SuperYOLO on generated RGB and IR scenes. Needs no download and no GPU."""

from ml_collections import ConfigDict


def get_config(recipe: str = "cpu") -> ConfigDict:
    config = ConfigDict({"recipe": recipe})
    config.data = {"name": "synthetic", "image_size": 128, "synthetic": {"size": 128}}
    config.detector = {"name": "superyolo", "heads": 1, "width": 0.25, "depth": 0.33}
    config.detector.anchor_scale = 0.75
    config.augment = {"zoom": (0.8, 1.25)}
    config.train = {"steps": 600, "batch_size": 8, "eval_every": 200}
    if recipe != "paper":
        config.data.oversample = 1  # Without an SR branch there is no use for larger images.
        config.gains = {"obj": 2.0}
    return config
