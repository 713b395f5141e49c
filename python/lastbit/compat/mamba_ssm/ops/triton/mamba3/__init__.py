from lastbit.compat.mamba_ssm.ops.triton.mamba3 import mamba3_siso_combined, mamba3_siso_step

__all__ = ["mamba3_siso_combined", "mamba3_siso_step"]
