"""Compiles a large program, and on a CPU leaves glibc's heap in a state to run it fast."""

import contextlib
import ctypes
import mmap
import platform
from collections.abc import Iterator
from typing import Any

import jax
import psutil
from jax.stages import Compiled, Lowered

from rsjax.runtime.process import M_MMAP_MAX

_USUAL_MMAP_MAX = 65536
_COPIES = 3  # glibc often cannot reuse a freed aligned block for the next of its size.
_PLUGGED_SIZES, _LARGER_SIZES = range(21, 12, -1), range(28, 21, -1)  # As powers of two.
_HEAP_REACH = 2**40  # Mappings may lie below the heap too, but much farther.

# The heap is the whole process's, and so are these.
_plugs: list[ctypes.c_void_p] = []
_scratch_sizes = {0}


def compile_program(lowered: Lowered) -> Compiled:
    if jax.default_backend() != "cpu":
        return lowered.compile()
    # Left alone, XLA uses half of each AVX-512 register.
    options: dict[str, Any] = {"xla_cpu_prefer_vector_width": 512}
    if platform.libc_ver()[0] != "glibc":
        return lowered.compile(options)
    libc = ctypes.CDLL(None)
    libc.malloc.restype = libc.sbrk.restype = ctypes.c_void_p
    with _holes_plugged_after(libc):
        compiled = lowered.compile(options)
    if memory := compiled.memory_analysis():
        _scratch_sizes.add(memory.temp_size_in_bytes)
    _make_room(libc, max(_scratch_sizes))
    return compiled


@contextlib.contextmanager
def _holes_plugged_after(libc: ctypes.CDLL) -> Iterator[None]:
    """The compiler leaves tens of thousands of holes in the heap.

    glibc would search them for each buffer that a kernel asks for, which slows a step by half.
    """
    while _plugs:  # The compiler may as well use the last one's.
        libc.free(_plugs.pop())
    yield
    libc.malloc_trim(ctypes.c_size_t(0))  # A plug then holds addresses, not memory.
    spared = [*_fill(libc, _LARGER_SIZES)]
    _plugs.extend(_fill(libc, _PLUGGED_SIZES))
    for block in spared:
        libc.free(block)


def _fill(libc: ctypes.CDLL, powers: range) -> Iterator[ctypes.c_void_p]:
    """As many blocks of each size as the heap has room for."""
    end = libc.sbrk(ctypes.c_ssize_t(0))
    for size in (2**power for power in powers):
        while (block := libc.malloc(ctypes.c_size_t(size))) and size <= end - block < _HEAP_REACH:
            yield ctypes.c_void_p(block)
        libc.free(ctypes.c_void_p(block))


def _make_room(libc: ctypes.CDLL, scratch: int) -> None:
    size = ctypes.c_size_t(_COPIES * scratch)
    if size.value > psutil.virtual_memory().available:
        libc.mallopt(M_MMAP_MAX, _USUAL_MMAP_MAX)  # Slower, but there is only ever one copy.
    elif block := libc.malloc(size):  # Huge pages make a step about a tenth faster.
        libc.madvise(ctypes.c_void_p(block - block % mmap.PAGESIZE), size, mmap.MADV_HUGEPAGE)
        libc.free(ctypes.c_void_p(block))
