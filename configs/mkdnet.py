"""MKD-Net on DOTA, in the paper's 600 pixel tiles. Needs --config.data.root=DIR.

For CornerNet-Squeeze: --config.detector.multi_scale=False --config.detector.attention=False
"""

from ml_collections import ConfigDict


def get_config(recipe: str = "paper") -> ConfigDict:
    config = ConfigDict({"recipe": recipe})
    config.data = {"name": "dota", "resize": "tile", "keep_empty": False}
    config.detector = {"name": "mkdnet"}
    if recipe != "cpu":
        config.data.update(tile_size=600, tile_overlap=150)
    return config
