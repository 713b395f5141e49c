"""Stands in for the scans of mamba_ssm and its gated norm."""

from lastbit.compat.mamba_ssm import ops
from lastbit.compat.mamba_ssm.ops.selective_scan_interface import mamba_inner_fn, selective_scan_fn

__all__ = ["mamba_inner_fn", "ops", "selective_scan_fn"]
# The release whose interface this is.
__version__ = "2.3.2"
