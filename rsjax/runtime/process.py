"""Settings of the whole process that make JAX start and run faster."""

import ctypes
import importlib.util
import mmap
import platform

import jax
import psutil

from rsjax.files import cache_dir

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8  # From glibc's malloc.h.
_USUAL_MMAP_MAX = 65536
_COPIES = 3  # glibc often cannot reuse a freed aligned block for the next of its size.


def cache_compilations() -> None:
    """Keeps compiled programs between runs, unless the user has told JAX where to."""
    if jax.config.jax_compilation_cache_dir is None:  # type: ignore[attr-defined]
        jax.config.update("jax_compilation_cache_dir", str(cache_dir() / "compiled"))
        # The many small programs of initialisation add up to seconds.
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def keep_freed_memory() -> None:
    """Stops glibc from returning large blocks to the kernel. Call it before JAX uses a device.

    On a CPU, XLA allocates its scratch memory anew for each call, and faulting those pages in
    again costs about a third of a train step. An accelerator gains nothing, and the many threads
    that compile for it would queue for the one arena.
    """
    drivers = any(map(importlib.util.find_spec, ("jax_plugins", "libtpu")))
    on_cpu = not drivers or jax.config.jax_platforms == "cpu"  # type: ignore[attr-defined]
    if on_cpu and platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, -1)
        mallopt(_M_ARENA_MAX, 1)  # Other threads' arenas cannot hold blocks this large.


def ready_heap(scratch: int) -> None:
    """Suits the heap that `keep_freed_memory` keeps to a program with this much scratch memory."""
    if jax.default_backend() != "cpu" or platform.libc_ver()[0] != "glibc":
        return
    libc, size = ctypes.CDLL(None), ctypes.c_size_t(_COPIES * scratch)
    libc.malloc.restype = ctypes.c_void_p
    if size.value > psutil.virtual_memory().available:
        libc.mallopt(_M_MMAP_MAX, _USUAL_MMAP_MAX)  # Slower, but there is only ever one copy.
    elif block := libc.malloc(size):  # Huge pages make a step about a tenth faster.
        libc.madvise(ctypes.c_void_p(block - block % mmap.PAGESIZE), size, mmap.MADV_HUGEPAGE)
        libc.free(ctypes.c_void_p(block))
