"""What the extension needs of NumPy. Dtypes are numbered as in lastbit::DType."""

from typing import Any

import numpy as np
from numpy import ndarray

from lastbit._dtypes import PYTHON_NAMES

__all__ = ["dtype_codes", "dtypes", "ndarray"]

_NAMES = tuple(PYTHON_NAMES.values())


class _Codes(dict[np.dtype[Any], int | None]):
    def __missing__(self, dtype: np.dtype[Any]) -> int | None:
        if not dtype.isnative or dtype.name not in _NAMES:
            return None
        return self.setdefault(dtype, _NAMES.index(dtype.name))


class _Dtypes(dict[int, np.dtype[Any]]):
    def __missing__(self, code: int) -> np.dtype[Any]:
        if _NAMES[code] in np.sctypeDict:
            return self.setdefault(code, np.dtype(_NAMES[code]))
        import ml_dtypes

        return self.setdefault(code, np.dtype(getattr(ml_dtypes, _NAMES[code])))


dtype_codes = _Codes()
dtypes = _Dtypes()
