"""Candidate changes to a SuperYOLO recipe, scored on a fifth of NWPU VHR-10's training images."""

from rsjax.configure import read_config_file

VARIANTS = {
    "as it is": {},
    "class gain 0.25": {"gains.cls": 0.25},
    "box gain 0.15": {"gains.box": 0.15},
    "plain ending": {"augment.plain_ending": 0.2},
    "free rotation": {"augment.rotation": 0.5, "augment.plain_ending": 0.2},
    "less zoom": {"augment.zoom": (0.75, 1.25)},
    "test-time flips": {"test": {"eval.flips": True}},
}


def get_config(recipe: str = "fast") -> dict:
    sweep = {"variants": VARIANTS, "seeds": (0, 1, 2)}
    return read_config_file(f"superyolo_nwpu:{recipe}") | {"data.tuning": True, "sweep": sweep}
