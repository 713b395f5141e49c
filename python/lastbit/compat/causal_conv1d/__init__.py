"""Stands in for the causal-conv1d package, on the CPU as well as on a GPU."""

from lastbit.compat.causal_conv1d import (
    causal_conv1d_interface,
    causal_conv1d_varlen,
    cpp_functions,
)
from lastbit.compat.causal_conv1d.causal_conv1d_interface import (
    causal_conv1d_fn,
    causal_conv1d_update,
)

__all__ = [
    "causal_conv1d_fn",
    "causal_conv1d_interface",
    "causal_conv1d_update",
    "causal_conv1d_varlen",
    "cpp_functions",
]
# The release whose interface this is. Its users test the number before they use a feature.
__version__ = "1.6.1"
