"""The kernels of hybrid and video models, with the same bits on every CPU and GPU.

Every function takes PyTorch tensors or NumPy arrays, with any strides, without copying them.
`reproducible` gives ordinary PyTorch code one answer everywhere, and `as_gpu` a GPU's answer.
`lastbit.compat` stands in for other packages, `lastbit.transformers` speeds up a model, and
`lastbit.testing` compares a kernel's output with these.
"""

import sys

from lastbit import _functions, _native, _registration, compat, testing, transformers
from lastbit._as_gpu import GpuReport, Report, UnknownOperationError, as_gpu, reproducible
from lastbit._engines import onnxruntime_library
from lastbit._functions import *  # noqa: F403
from lastbit._registration import register_torch_operators
from lastbit._settings import backends, targets, using
from lastbit._weights import PackedWeights

__version__ = _native.version()
__all__ = ["backends", "compat", "register_torch_operators", "targets", "testing"]
__all__ += ["transformers", "using", "as_gpu", "GpuReport", "UnknownOperationError"]
__all__ += ["reproducible", "Report", "onnxruntime_library", "PackedWeights"]
__all__ += _functions.__all__

# Pickles from version 0.1.0 name the functions by these modules.
for _module in ("_convolution", "_scans", "_streaming"):
    sys.modules[f"lastbit.{_module}"] = _functions

_registration.register_with_torch()
