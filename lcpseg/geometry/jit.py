"""The numba settings that all kernels share."""

from typing import Any

import numba
import numba.extending

# A raw pointer or a SIMD vector from `simd`: values that exist only inside compiled code.
Pointer = Any
Lanes = Any

# The numpy error model leaves out the zero check on each division, which would stop vectorisation.
_COMMON_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True}
_INLINE_OPTIONS: dict[str, Any] = {"forceinline": True, "no_cpython_wrapper": True}


def kernel(function: Any) -> Any:
    """Compile `function` on first use, cache it on disk, and run it without the GIL."""
    try:
        return numba.njit(cache=True, nogil=True, **_COMMON_OPTIONS)(function)
    except RuntimeError:  # no cache directory is writable
        return numba.njit(nogil=True, **_COMMON_OPTIONS)(function)


# A function inlined into kernels. It is cached with them, and numba checks only the caller's file for edits.
inlined: Any = numba.njit(**_COMMON_OPTIONS, **_INLINE_OPTIONS)

# Code that emits LLVM. Callers leave out its first argument, which a type checker cannot follow.
intrinsic: Any = numba.extending.intrinsic
