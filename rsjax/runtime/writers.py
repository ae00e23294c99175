"""A run's metrics, written through clu to `metrics.jsonl` and to TensorBoard."""

import importlib.util
import json
import sys
import types
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tensorboardX

from rsjax.files import write_atomically

if importlib.util.find_spec("tensorflow") is None:
    # clu imports its TensorFlow writer along with the others.
    _absent = types.ModuleType("clu.metric_writers.summary_writer")
    vars(_absent)["SummaryWriter"] = None
    sys.modules[_absent.__name__] = _absent

from clu import metric_writers

METRICS = "metrics.jsonl"


class _FileWriter(metric_writers.LoggingWriter):
    """Stores scalars; clu's logging writer takes whatever else it is given."""

    def __init__(self, folder: Path, first_step: int) -> None:
        super().__init__()
        self._rows = (folder / METRICS).open("a", buffering=1)
        self._board = tensorboardX.SummaryWriter(str(folder), purge_step=first_step + 1)

    def write_scalars(self, step: int, scalars: Mapping[str, float]) -> None:
        self._rows.write(json.dumps({"step": step, **scalars}) + "\n")
        for name, value in scalars.items():
            self._board.add_scalar(name, value, step)

    def close(self) -> None:
        self._rows.close()
        self._board.close()


def read_metrics(folder: Path) -> list[dict[str, Any]]:
    path = folder / METRICS
    whole_lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return [json.loads(line) for line in whole_lines]


def open_writer(folder: Path, first_step: int) -> metric_writers.MetricWriter:
    """Forgets rows after `first_step`, which a resumed run is about to write again."""
    kept = [json.dumps(row) + "\n" for row in read_metrics(folder) if row["step"] <= first_step]
    write_atomically(folder / METRICS, "".join(kept).encode())
    return _FileWriter(folder, first_step)
