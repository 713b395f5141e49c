from lastbit.compat.mamba_ssm.ops import triton

__all__ = ["triton"]
