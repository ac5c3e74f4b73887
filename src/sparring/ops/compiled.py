"""The one way in which this project compiles a loop."""

from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, cast

import numba

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")

# Enough freedom to vectorise. Full fast-math would also assume that NaN never occurs, and so hide one.
_FLOAT_RULES = {"contract", "reassoc", "nsz"}


def kernel(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Compile with numba at the first call, and keep the result on disk. A kernel runs without the GIL.

    The disk cache notices edits to a kernel's own file only. After editing a kernel that another
    file's kernels call, delete `__pycache__`.
    """
    options: dict[str, Any] = {"nogil": True, "fastmath": _FLOAT_RULES, "error_model": "numpy"}
    options["no_cfunc_wrapper"] = True  # No C code calls a kernel, and the wrapper takes time to compile.
    try:
        compiled = numba.njit(cache=True, **options)(function)
    except RuntimeError:  # Without a source file or a writable folder, each process compiles anew.
        compiled = numba.njit(**options)(function)
    return cast("Callable[_Arguments, _Result]", compiled)
