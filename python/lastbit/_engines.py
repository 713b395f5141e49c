"""The libraries that put lastbit into inference engines."""

import os
import sys

from lastbit import _native


def onnxruntime_library() -> str:
    """The path of the library that runs `LinearAttention` and `CausalConvWithState` in lastbit.

    Give it to `onnxruntime.register_execution_provider_library`, and then name
    `LastbitExecutionProvider` among a session's providers.
    """
    suffix = {"win32": "dll", "darwin": "dylib"}.get(sys.platform, "so")
    path = os.path.join(
        os.path.dirname(_native.__file__), "lib", f"liblastbit_onnxruntime.{suffix}"
    )
    if not os.path.exists(path):
        raise FileNotFoundError(
            "this lastbit was built without ONNX Runtime's header: install a wheel, or build again "
            "with -Ccmake.define.LASTBIT_ONNXRUNTIME_DIR=<the folder of onnxruntime_c_api.h>"
        )
    return path
