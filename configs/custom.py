"""Your own imagery. Needs --config.data.root=DIR; run `rsjax check` with it first.

On a laptop, use custom:cpu. For the other detector, add --config.detector.name=mkdnet.
"""

from ml_collections import ConfigDict


def get_config(recipe: str = "fast") -> ConfigDict:
    config = ConfigDict({"recipe": recipe})
    config.data = {"name": "auto", "resize": "tile", "fit_anchors": True}
    config.detector = {"name": "superyolo"}
    if recipe != "paper":
        config.data.oversample = 1  # Tiles are at their own resolution: there is nothing to reduce.
        config.train = {"least_steps": 1000}
    return config
