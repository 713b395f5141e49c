"""What the extension needs of NumPy. Dtypes are numbered as in lastbit::DType."""

from typing import Any

import numpy as np
from numpy import ndarray

__all__ = ["dtype_codes", "dtypes", "ndarray"]

_NAMES = ("float32", "float16", "bfloat16", "int32", "int64")


class _Codes(dict[np.dtype[Any], int | None]):
    def __missing__(self, dtype: np.dtype[Any]) -> int | None:
        if not dtype.isnative or dtype.name not in _NAMES:
            return None
        return self.setdefault(dtype, _NAMES.index(dtype.name))


class _Dtypes(dict[int, np.dtype[Any]]):
    def __missing__(self, code: int) -> np.dtype[Any]:
        if _NAMES[code] != "bfloat16":
            return self.setdefault(code, np.dtype(_NAMES[code]))
        import ml_dtypes

        return self.setdefault(code, np.dtype(ml_dtypes.bfloat16))


dtype_codes = _Codes()
dtypes = _Dtypes()
