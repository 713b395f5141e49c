from lastbit.compat.mamba_ssm.ops.triton import mamba3

__all__ = ["mamba3"]
