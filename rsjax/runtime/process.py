"""Settings of the whole process that make JAX start and run faster."""

import ctypes
import importlib.util
import platform

import jax

from rsjax.files import cache_dir

_M_TRIM_THRESHOLD, M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8  # From glibc's malloc.h.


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
        mallopt(M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, -1)
        mallopt(_M_ARENA_MAX, 1)  # Other threads' arenas cannot hold blocks this large.
