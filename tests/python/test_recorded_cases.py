"""The GPU recordings, through the public functions."""

import json

import pytest
import safetensors

import lastbit
from lastbit import testing
from support import CASES, to_numpy

MAMBA_STATE = ("angle_state", "ssm_state", "k_state", "v_state")
GRADIENTS = ("dx", "d_weight", "d_bias", "d_residual", "d_initial_state")


def named(names, values):
    return dict(zip(names, values, strict=True))


def mamba3_siso(**given):
    initial = [given.pop(name, None) for name in MAMBA_STATE]
    y, state = lastbit.mamba3_siso(**given, initial_state=initial, final_state=True)
    return {"y": y} | named(MAMBA_STATE, state)


CALLS = {
    "swiglu": lambda **a: {"y": lastbit.swiglu(**a)},
    "residual": lambda **a: {"y": lastbit.residual(**a)},
    "cast_rope": lambda x, cos=None, sin=None: {"y": lastbit.cast_rope(x, (cos, sin))},
    "rms_rope": lambda q, k, cos, sin, eps: named("qk", lastbit.rms_rope_(q, k, (cos, sin), eps)),
    "silu_pad_frames": lambda **a: {"y": lastbit.silu_pad_frames(**a)},
    "gdn_gating": lambda **a: named(("g", "beta_out"), lastbit.gdn_gating(**a)),
    "causal_conv1d": lambda **a: named(
        ("y", "final_state"), lastbit.causal_conv1d(**a, final_state="seq_idx" not in a)
    ),
    "causal_conv1d_update": lambda **a: {"y": lastbit.causal_conv1d_update(**a), **a},
    "causal_conv1d_backward": lambda **a: named(GRADIENTS, lastbit.causal_conv1d_backward(**a)),
    "mamba3_siso": mamba3_siso,
    "gated_delta_rule": lambda **a: named(
        ("y", "final_state"), lastbit.gated_delta_rule(**a, final_state=True)
    ),
}


def check_recordings(op, convert):
    paths = sorted(CASES.glob(f"{op}-*.safetensors"))
    assert paths
    for path in paths:
        with safetensors.safe_open(path, "pt") as file:
            metadata = file.metadata()
            tensors = {name: convert(file.get_tensor(name).clone()) for name in file.keys()}
        inputs = {name[3:]: x for name, x in tensors.items() if name.startswith("in.")}
        expected = {name[4:]: x for name, x in tensors.items() if name.startswith("out.")}
        results = CALLS[op](**inputs, **json.loads(metadata["params"]))
        # The recording is within its limits, and lastbit has one answer.
        testing.assert_case(path)
        testing.assert_case(path, {name: results[name] for name in expected}, inexact=False)
        assert all(type(results[name]) is type(recorded) for name, recorded in expected.items())


@pytest.mark.parametrize("op", CALLS)
def test_pytorch_tensors(op, device):
    check_recordings(op, lambda tensor: tensor.to(device))


@pytest.mark.parametrize("op", CALLS)
def test_numpy_arrays(op):
    check_recordings(op, to_numpy)
