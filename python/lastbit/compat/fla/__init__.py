"""Stands in for the gated delta rule of flash-linear-attention, and for nothing else of it."""

from lastbit.compat.fla import ops

__all__ = ["ops"]
