"""Candidate changes to a SuperYOLO recipe, scored on a fifth of NWPU VHR-10's training images."""

from rsjax.configure import read_config_file, resolve


def get_config(recipe: str = "fast") -> dict:
    values = read_config_file(f"superyolo_nwpu:{recipe}") | {"data.tuning": True}
    usual = resolve(values)
    side, rate = usual.data.image_size * usual.data.oversample, usual.optimizer.learning_rate
    objectness, zoom = {"gains.obj": 2.5 * (side / 640) ** 2}, {"augment.zoom": (0.75, 1.25)}
    ending = {"augment.plain_ending": 0.2}
    combined = objectness | zoom | {"train.batch_size": 8}
    variants = {
        "as it is": {},
        "test-time flips": {"test": {"eval.flips": True}},
        "class gain 0.25": {"gains.cls": 0.25},
        "box gain 0.15": {"gains.box": 0.15},
        "plain ending": ending,
        "more objectness": objectness,
        "less zoom": zoom,
        "combined": combined,
        "combined, half the rate": combined | {"optimizer.learning_rate": rate / 2},
        "combined, twice the rate": combined | {"optimizer.learning_rate": rate * 2},
        "combined, free rotation": combined | ending | {"augment.rotation": 0.5},
    }
    return values | {"sweep": {"variants": variants, "seeds": (0, 1, 2)}}
