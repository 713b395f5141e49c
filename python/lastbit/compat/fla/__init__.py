"""Stands in for the gated delta rule and KDA of flash-linear-attention."""

from lastbit.compat.fla import ops

__all__ = ["ops"]
# The release whose interface this is.
__version__ = "0.5.2"
