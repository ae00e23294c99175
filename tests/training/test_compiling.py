import ctypes
import platform
import subprocess
import sys

import jax
import numpy as np
import psutil
import pytest

from rsjax.runtime.compiling import compile_program
from tests.training.support import ROOT


def check_holes():
    libc, size, x = ctypes.CDLL(None), 40_000, np.arange(4, dtype="f")
    libc.malloc.restype = ctypes.c_void_p
    lowered = jax.jit(lambda x: x * 2).lower(x)
    compile_program(lowered)
    blocks = [libc.malloc(size) for _ in range(2000)]
    holes, kept = np.array(blocks[::2]), blocks[1::2]
    for block in blocks:
        ctypes.memset(block, 7, size)
    for block in blocks[::2]:
        libc.free(ctypes.c_void_p(block))

    assert compile_program(lowered)(x).tolist() == [0, 2, 4, 6]
    assert all(ctypes.string_at(block, size) == b"\7" * size for block in kept)
    offsets = np.array([libc.malloc(size // 2) for _ in range(100)])[:, None] - holes
    assert ((offsets >= 0) & (offsets < size)).any(1).mean() < 0.1

    before = psutil.Process().memory_info().vms
    for _ in range(20):
        compile_program(lowered)
    assert psutil.Process().memory_info().vms - before < 2**28


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="Only glibc's heap is touched.")
def test_holes_in_the_heap_are_plugged_without_harm_or_growth():
    """With no limit on the stack, as on many clusters, Linux puts mappings below the heap."""
    call = "from tests.training.test_compiling import *; check_holes()"
    shell = 'ulimit -s "$(ulimit -Hs)"; JAX_PLATFORMS=cpu exec "$@"'
    subprocess.run(["bash", "-c", shell, "-", sys.executable, "-c", call], check=True, cwd=ROOT)
