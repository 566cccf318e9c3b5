"""The C allocator, told to keep what training frees."""

import ctypes
import platform
from functools import cache

_TRIM_THRESHOLD, _MMAP_MAX = -1, -4  # from glibc's malloc.h
KEPT_BYTES = 2**30


@cache
def keep_freed_memory() -> None:
    """Each update frees what the next will need. glibc would hand every large tensor back to the
    system, and touching new pages takes longer than most of what is then written to them."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_MMAP_MAX, 0)
        mallopt(_TRIM_THRESHOLD, KEPT_BYTES)
