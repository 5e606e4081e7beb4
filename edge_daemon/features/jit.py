"""How kernels are compiled: without the GIL, and through a disk cache that may be missing or damaged."""

import logging
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Literal

import numba
from numba import types

log = logging.getLogger(__name__)


def array(dtype: str, dimensions: int, layout: Literal["A", "C"] = "C") -> types.Array:
    """An input array. Declared read-only, it admits writable ones too, so one compilation serves both."""
    return types.Array(getattr(types, dtype), dimensions, layout, readonly=True)


def _skip_the_compiler(dispatcher: Any) -> None:
    """Numba imports its whole compiler, and SciPy, before it loads cached code, which needs only its runtime.

    This shortcut rests on private names. Where a Numba lacks them, the start is slower and nothing else changes.
    """
    with suppress(ImportError, AttributeError, TypeError):
        from numba.core.runtime import rtsys

        rtsys.initialize(dispatcher.targetctx)
        dispatcher._cache.load_overload = dispatcher._cache._load_overload


def kernel(*arguments: Any, brief: bool = False) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Compile now, for these argument types only. A `brief` one keeps the GIL: getting it back would take longer."""

    def compile(function: Callable[..., Any]) -> Callable[..., Any]:
        jit: Any = numba.njit(nogil=not brief, error_model="numpy", fastmath={"reassoc", "contract", "nsz", "arcp"})
        dispatcher = jit(function)
        signature = tuple(getattr(types, argument) if isinstance(argument, str) else argument for argument in arguments)
        try:
            dispatcher.enable_caching()
            _skip_the_compiler(dispatcher)
            try:
                dispatcher.compile(signature)
            except Exception as error:  # a cache cut short by a power cut fails in as many ways as pickle does
                log.warning("rebuilding the compiled %s (%r)", function.__name__, error)
                dispatcher.recompile()  # empties its cache
                dispatcher.compile(signature)
        except Exception:  # no folder is writable, or the disk is full
            dispatcher = jit(function)
            dispatcher.compile(signature)
        dispatcher.disable_compile()
        return dispatcher

    return compile
