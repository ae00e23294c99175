"""The three-head SuperYOLO on DOTA, in 1024 pixel tiles at half size.

Needs --config.data.root=DIR.
"""

from ml_collections import ConfigDict


def get_config(recipe: str = "paper") -> ConfigDict:
    config = ConfigDict({"recipe": recipe})
    config.data = {"name": "dota", "resize": "tile", "tile_scale": 0.5, "keep_empty": False}
    config.data.tile_overlap = 200
    config.detector = {"name": "superyolo", "heads": 3}
    if recipe == "paper":
        config.train = {"epochs": 100, "group_size": 16}
    return config
