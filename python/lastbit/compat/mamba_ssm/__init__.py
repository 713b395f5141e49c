"""Stands in for the scans of mamba_ssm and its gated norm, and for nothing else of it."""

from lastbit.compat.mamba_ssm import ops
from lastbit.compat.mamba_ssm.ops.selective_scan_interface import selective_scan_fn

__all__ = ["ops", "selective_scan_fn"]
# The release whose interface this is.
__version__ = "2.3.2"
