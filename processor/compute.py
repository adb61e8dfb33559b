"""How a Driftline process sets up JAX. Call `configure` before anything imports it."""

import atexit
import ctypes
import gc
import hashlib
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from platformdirs import user_cache_path

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_XLA_FLAGS = (
    "--xla_cpu_multi_thread_eigen=false",
    # Compile a whole loop into one function. A small model otherwise spends most of its time in
    # the dispatch of each operation.
    "--xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold=100000000"
    # These passes of LLVM take a quarter of the compile time, and gain nothing on short loops.
    ",-unroll-runtime=false,-unroll-threshold=30"
    ",-enable-misched=false,-enable-epilogue-vectorization=false",
)
_DEFAULTS = {
    # The matrices are small: a second thread slows an update, and contending ones ruin it.
    "OPENBLAS_NUM_THREADS": "1",
    "PJRT_NPROC": "1",
    "XLA_FLAGS": " ".join(_XLA_FLAGS),
    # A restart then loads machine code instead of compiling it again.
    "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
}


class TraceStore(NamedTuple):
    folder: Path
    sources: str


trace_store: TraceStore | None = None


def configure() -> None:
    """The user's own variables win."""
    _keep_freed_memory()
    for variable, value in _DEFAULTS.items():
        os.environ.setdefault(variable, value)
    cache = user_cache_path("driftline") / "jax"
    try:
        cache.mkdir(parents=True, exist_ok=True)
    except OSError:
        return  # a read-only home costs only the compilation
    if os.access(cache, os.W_OK):
        os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(cache))


def own_the_process() -> None:
    """For the command alone. In another's process, a trace may depend on code that is not ours."""
    global trace_store
    trace_store = TraceStore(user_cache_path("driftline") / "traces", sources())
    # Imports and tracing make a million objects that stay, and each collection would visit them.
    gc.set_threshold(50_000, 10, 10)
    atexit.register(gc.freeze)


@contextmanager
def working_in_bulk() -> Iterator[None]:
    """For feeding the engine. The objects of a poll all die together, so a collection that comes
    before its end finds nothing. Nor need one visit all that was imported."""
    thresholds = gc.get_threshold()
    gc.freeze()
    gc.set_threshold(250_000, *thresholds[1:])
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)
        gc.unfreeze()


def sources() -> str:
    """A digest of all the code that can take part in a trace."""
    root, digest = Path(__file__).parents[1], hashlib.sha256()
    for package in ("filters", "processor"):
        for path in sorted((root / package).rglob("*.py")):
            with suppress(OSError):  # such as an editor's lock, which is a dangling link
                digest.update(path.read_bytes())
    return digest.hexdigest()


def _keep_freed_memory() -> None:
    """Each poll frees megabytes that the next one needs, and glibc would fault them in afresh."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 128 << 20)
