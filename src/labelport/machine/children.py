"""How labelport's child processes are started."""

import ctypes
import signal
from collections.abc import Callable

_SET_PARENT_DEATH_SIGNAL = 1
_MIB = 1 << 20


def die_with_parent() -> Callable[[], object]:
    """A `preexec_fn`. It does nothing on a system that has no `prctl`."""
    prctl = getattr(ctypes.CDLL(None), "prctl", lambda *_: None)
    return lambda: prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)


def keep_freed_memory(block_mib: int) -> dict[str, str]:
    """Variables for blocks of up to this size, which glibc would hand back and fault in again."""
    return {
        "MALLOC_MMAP_THRESHOLD_": str(block_mib * _MIB),
        "MALLOC_TRIM_THRESHOLD_": str(64 * _MIB),
    }
