"""A run's `report.html`: one page that needs no network."""

import base64
from collections.abc import Mapping, Sequence
from typing import Any

import jinja2
import numpy as np
from PIL import Image

from rsjax.report.pictures import encode

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("rsjax.report", "."), autoescape=True, trim_blocks=True
)
_PLOT = np.array([300, 130])


def render_page(
    title: str,
    summary: str,
    rows: Sequence[Mapping[str, float]],
    picture: Image.Image | None,
    settings: Mapping[str, Any],
) -> str:
    names = dict.fromkeys(name for row in rows for name in row if name != "step")
    return _TEMPLATES.get_template("run.html").render(
        title=title,
        summary=summary,
        curves=[_curve(name, rows) for name in names],
        picture=picture and base64.b64encode(encode(picture, "JPEG")).decode(),
        settings=settings,
    )


def _curve(name: str, rows: Sequence[Mapping[str, float]]) -> dict[str, Any]:
    points = np.array([(row["step"], row[name]) for row in rows if name in row])
    low, high = points.min(0), points.max(0)
    scaled = (points - low) / np.where(high > low, high - low, 1) * _PLOT
    line = " ".join(f"{x:.1f},{_PLOT[1] - y:.1f}" for x, y in scaled[[0, *range(len(scaled))]])
    return {"name": name, "line": line, "low": low, "high": high, "last": points[-1, 1]}
