"""How kernels are compiled: without the GIL, and through a disk cache that may be missing or damaged."""

import logging
from collections.abc import Callable
from typing import Any, Literal

import numba
from numba import types
from numba.core.runtime import rtsys

log = logging.getLogger(__name__)


def array(dtype: str, dimensions: int, layout: Literal["A", "C"] = "C") -> types.Array:
    """An input array. Declared read-only, it admits writable ones too, so one compilation serves both."""
    return types.Array(getattr(types, dtype), dimensions, layout, readonly=True)


def kernel(*arguments: Any, brief: bool = False) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Compile now, for these argument types only. A `brief` one keeps the GIL: getting it back would take longer."""

    def compile(function: Callable[..., Any]) -> Callable[..., Any]:
        dispatcher: Any = numba.njit(
            nogil=not brief, error_model="numpy", fastmath={"reassoc", "contract", "nsz", "arcp"}
        )(function)
        signature = tuple(getattr(types, argument) if isinstance(argument, str) else argument for argument in arguments)
        try:
            dispatcher.enable_caching()
            # Numba would import its whole compiler, and SciPy, before each load. Cached code needs only its runtime.
            rtsys.initialize(dispatcher.targetctx)
            dispatcher._cache.load_overload = dispatcher._cache._load_overload
            try:
                dispatcher.compile(signature)
            except Exception as error:  # a cache cut short by a power cut fails in as many ways as pickle does
                log.warning("rebuilding the compiled %s (%r)", function.__name__, error)
                dispatcher._cache.flush()
                dispatcher.compile(signature)
        except (RuntimeError, OSError):  # no folder is writable, or the disk is full
            dispatcher._cache.disable()
            dispatcher.compile(signature)
        dispatcher.disable_compile()
        return dispatcher

    return compile
