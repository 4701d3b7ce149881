"""`dh.empty_cache`."""

import gc

from downhaul import _native
from downhaul.runtime import sharing


def empty_cache() -> None:
    """Gives back to the system what is kept only for reuse: the memory of freed arrays, also on
    GPUs, and the code of transformed functions that are gone. The disk cache stays as it is."""
    sharing.forget()
    gc.collect()
    _native.empty_caches()
