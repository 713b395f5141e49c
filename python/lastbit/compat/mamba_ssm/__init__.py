"""Stands in for the Mamba-3 SISO kernels of mamba_ssm, and for nothing else of it."""

from lastbit.compat.mamba_ssm import ops

__all__ = ["ops"]
# The release whose interface this is.
__version__ = "2.3.2"
