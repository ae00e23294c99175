"""The family's config values for each recipe."""

from typing import Any

from rsjax.config import Recipe


def recipe_defaults(recipe: Recipe) -> dict[str, Any]:
    config: dict[str, Any] = {
        "data": {"image_size": 511},
        "augment": {
            "layout": "crop",
            "crop_sides": (0.6, 0.7, 0.8, 0.9, 1.0, 1.1, 1.2, 1.3),
            "colour": "jitter",
            "min_side": 0.0,
            "min_visible": 0.0,
            "max_aspect": None,
        },
        "suppress": {"method": "gaussian", "threshold": 0.5},
    }
    if recipe == "paper":
        config["train"] = {"steps": 200_000, "batch_size": 24, "group_size": 12}
        config["optimizer"] = {
            "name": "adam",
            "learning_rate": 1e-3,
            "weight_decay": 0.0,
            "schedule": "steps",
            "drops": (0.5,),
            "warmup": "none",
            "ema": "none",
        }
        return config
    config["augment"]["turns"] = True
    config["detector"] = {"pairing": "nearest"}
    config["train"] = {"epochs": 60, "batch_size": 12, "group_size": 12}
    config["optimizer"] = {"name": "muon", "learning_rate": 0.005, "ema": "none"}
    if recipe == "cpu":
        config["data"]["image_size"] = 255
        config["detector"] |= {"width": 0.25, "stacks": 1, "fires": 1}
        config["train"] = {"epochs": 30, "batch_size": 8, "group_size": 8}
        config["optimizer"]["learning_rate"] = 0.01
    return config
