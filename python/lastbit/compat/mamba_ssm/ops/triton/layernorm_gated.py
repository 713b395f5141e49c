from lastbit.compat._mamba_norm import rmsnorm_fn

__all__ = ["RMSNorm", "rmsnorm_fn"]  # noqa: F822


def __getattr__(name: str) -> object:
    # On first use, since the stand-in also serves NumPy's users.
    if name != "RMSNorm":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from lastbit.compat._gated_norm import RMSNorm

    return RMSNorm
