"""How kernels are compiled: without the GIL, and through a disk cache that may be missing or damaged."""

import logging
from collections.abc import Callable
from typing import Any, Literal

import numba
from numba import types

log = logging.getLogger(__name__)


def array(dtype: str, dimensions: int, layout: Literal["A", "C"] = "C") -> types.Array:
    """An input array. Declared read-only, it admits writable ones too, so one compilation serves both."""
    return types.Array(getattr(types, dtype), dimensions, layout, readonly=True)


def kernel(*arguments: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Compile now, for these argument types only."""

    def compile(function: Callable[..., Any]) -> Callable[..., Any]:
        dispatcher: Any = numba.njit(nogil=True, error_model="numpy", fastmath={"reassoc", "contract", "nsz", "arcp"})(
            function
        )
        signature = tuple(getattr(types, argument) if isinstance(argument, str) else argument for argument in arguments)
        try:
            dispatcher.enable_caching()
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
