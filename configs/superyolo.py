"""SuperYOLO on VEDAI: RGB and IR fused by MF, one head, and the SR branch.

With no --config.data.root, VEDAI is downloaded once. Pick a fold with --config.data.fold=2.
"""

from ml_collections import ConfigDict


def get_config(recipe: str = "paper") -> ConfigDict:
    config = ConfigDict({"recipe": recipe})
    config.data = {"name": "vedai", "fold": 1}
    config.detector = {"name": "superyolo", "heads": 1}
    return config
