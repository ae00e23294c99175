"""A side's own process, from outside. `worker.py` is its inside."""

import contextlib
import multiprocessing
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import psutil

from bench.job import Case, Row

SCRIPTS = Path(__file__).resolve().parents[1]
# What rsjax's commands ask of glibc. Both sides get it, since it speeds PyTorch too.
_KEEP_FREED_MEMORY = {
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(2**40),
    "MALLOC_ARENA_MAX": "1",
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",
}


def environment(backend: str | None = None) -> dict[str, str]:
    """This checkout's code, and at most one GPU, whose memory nobody claims in advance."""
    paths = [str(SCRIPTS), str(SCRIPTS.parent), os.environ.get("PYTHONPATH")]
    values = os.environ | {
        "PYTHONPATH": os.pathsep.join(filter(None, paths)),
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        "CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0],
    }
    if backend == "cpu":
        values |= {"JAX_PLATFORMS": "cpu", "CUDA_VISIBLE_DEVICES": ""} | _KEEP_FREED_MEMORY
    return values


def find_device() -> tuple[str, str]:
    """JAX's backend and device, asked in a process that then lets go of them."""
    code = "import jax; print(jax.default_backend(), jax.local_devices()[0].device_kind)"
    answer = subprocess.check_output([sys.executable, "-c", code], env=environment(), text=True)
    backend, device = answer.strip().split(maxsplit=1)
    return backend, device


class Process:
    """Runs `prepare`, `ours` or `theirs` of a case, a stage at a time."""

    def __init__(self, case: Case, role: str, limit: float):
        self.case, self.role, self.limit = case, role, limit
        self.facts: Row = {}
        self._child: psutil.Popen | None = None

    @property
    def name(self) -> str:
        return f"{self.case.name} {self.role} {self.case.setting}".strip()

    @property
    def started(self) -> bool:
        return self._child is not None

    def start(self) -> None:
        """Returns when it is warm, or has failed."""
        self.facts = {}
        self._pipe, far_end = multiprocessing.Pipe()
        with far_end:
            self._child = psutil.Popen(
                [sys.executable, "-m", "bench.worker", str(far_end.fileno())],
                env=environment("cpu" if self.role == "prepare" else self.case.backend),
                pass_fds=[far_end.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=2,  # Standard output holds only rows.
            )
        self._ask((self.case, self.role))

    def time(self) -> None:
        if "error" not in self.facts:
            self._ask("go")
        self.stop()

    def stop(self) -> None:
        """Ends it and its compilers and loaders, so that the next side has the machine."""
        if self._child is None or self._child.poll() is not None:
            return
        with contextlib.suppress(psutil.NoSuchProcess):
            for member in [self._child, *self._child.children(recursive=True)]:
                with contextlib.suppress(psutil.NoSuchProcess):
                    member.kill()
        self._child.wait()

    def _ask(self, message: Any) -> None:
        try:
            self._pipe.send(message)
            if self._pipe.poll(self.limit):
                self.facts |= self._pipe.recv()
            else:
                self.facts["error"] = f"It ran past the limit of {self.limit:g} s."
        except (EOFError, ConnectionError):
            self.facts["error"] = "Its process died, perhaps for lack of memory."
        if "error" in self.facts:
            self.stop()
