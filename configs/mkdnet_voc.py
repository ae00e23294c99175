"""MKD-Net on PASCAL VOC. Needs --config.data.root=DIR."""

from ml_collections import ConfigDict


def get_config(recipe: str = "paper") -> ConfigDict:
    config = ConfigDict({"recipe": recipe})
    # The release pads images and does not resize them. A VOC image fits in one 511 pixel tile.
    config.data = {"name": "voc", "resize": "fit" if recipe == "cpu" else "tile"}
    config.detector = {"name": "mkdnet"}
    config.augment = {"turns": False}  # Photographs have an upright.
    return config
