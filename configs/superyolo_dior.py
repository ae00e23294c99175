"""The three-head SuperYOLO on DIOR. Needs --config.data.root=DIR."""

from ml_collections import ConfigDict


def get_config(recipe: str = "paper") -> ConfigDict:
    config = ConfigDict({"recipe": recipe})
    config.data = {"name": "dior"}
    config.detector = {"name": "superyolo", "heads": 3}
    if recipe == "paper":
        config.train = {"epochs": 150, "group_size": 16}
    return config
