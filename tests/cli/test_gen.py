import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from command_line import (
    BF16,
    CASE,
    bits,
    generate,
    lastbit,
    load,
    needs_npz,
    peak_memory,
    refusal,
    same,
)

OPS = json.loads(lastbit("info --json").stdout)["ops"]


@pytest.mark.parametrize("op", OPS)
def test_a_cases_origin_makes_it_again_and_another_seed_does_not(op):
    first = generate(f"{op} --dtype f16 --values special --seed 7")
    command = load(CASE)[1]["origin"].removeprefix("lastbit ")
    lastbit(f"{command} -o again.safetensors")
    assert Path("again.safetensors").read_bytes() == Path(CASE).read_bytes()
    other = generate(f"{op} --dtype f16 --values special --seed 8")
    assert not any(same(array, other[name]) for name, array in first.items())


def test_shapes_dtypes_and_optional_inputs():
    tensors = generate(
        "causal_conv1d --shape D=5,W=3,S=6 --seqlens 2,0,9 --with initial_state"
        " --dtype torch.bfloat16 --parameter-dtype float32"
    )
    assert {name: (array.dtype, array.shape) for name, array in tensors.items()} == {
        "in.x": (BF16, (1, 11, 5)),
        "in.weight": (np.float32, (3, 5)),
        "in.initial_state": (BF16, (3, 5, 6)),
        "in.cu_seqlens": (np.int32, (4,)),
        "out.y": (BF16, (1, 11, 5)),
        "out.final_state": (BF16, (3, 5, 6)),
    }
    assert tensors["in.cu_seqlens"].tolist() == [0, 2, 2, 11]
    assert same(generate("causal_conv1d --shape 1,11,5 --with bias")["in.x"], tensors["in.x"])


def test_special_values():
    tensors = generate("residual --dtype f16 --shape 64,256 --values special")
    wanted = {0, 0x8000, 1, 0x3FF, 0x400, 0x7BFF, 0x7C00, 0xFC00, 0x7FFF}
    assert wanted <= set(bits(tensors["in.branch"]).flat)
    assert 0.95 < np.isfinite(tensors["out.y"]).mean() < 1


def test_values_land_next_to_ties():
    def near_a_tie(values, within):
        return np.mean(np.abs((bits(values) & 0xFFFF).astype(int) - 0x8000) <= within)

    def product(tensors):
        return tensors["in.branch"].astype("f4") * tensors["in.scale"].astype("f4")

    def silu(tensors):
        x = tensors["in.x"].astype("f4")
        return x / (1 + np.exp(-x))

    assert near_a_tie(product(generate("residual --values ties")), 0) > 0.15
    assert near_a_tie(product(generate("residual")), 0) < 0.03
    assert near_a_tie(silu(generate("silu_pad_frames --values ties")), 2048) > 0.7
    assert near_a_tie(generate("cast_rope --dtype f32 --values ties")["in.x"], 1) == 1


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("swiglu --shape 1,2,3", "R, D"),
        ("swiglu --shape Q=1", "Q=1"),
        ("swiglu --shape 2,-1", "--shape"),
        ("swiglu --shape 2000000000,2000000000", "limit"),
        ("swiglu --with bias", "gate"),
        ("swiglu --dtype i32", "dtype"),
        ("swiglu --values odd", "ties"),
        ("swiglu residual", "one operation"),
        ("cast_rope --shape C=3", "even"),
        ("causal_conv1d --shape T=4 --seqlens 1,2", "T = 3"),
        ("causal_conv1d --with seq_idx,cu_seqlens", "seq_idx"),
        ("--suite --shape 1,2", "--suite"),
        ("--suite gelu", "gelu"),
    ],
)
def test_a_bad_recipe_is_refused(flags, cause):
    assert cause in refusal(f"gen {flags} -o out")
    assert os.listdir() == []


@pytest.mark.parametrize(
    "flags",
    [
        "residual --shape 4096,4096 --max-bytes 1000000",
        "residual --shape 1000000,1000000",
        "row_sum --shape 100000,100000",
        "matmul --shape 100000,1,100000",
        "causal_conv1d --shape 100000,100000,0 --with seq_idx",
        "--suite --max-bytes 20000",
    ],
)
def test_a_case_past_the_limit_is_refused_before_memory_is_taken(flags):
    assert "raise it with --max-bytes" in refusal(f"gen {flags} -o out", timeout=20)
    assert peak_memory(f"gen {flags} -o out", 2) < 40 << 20
    assert os.listdir() == []


@pytest.mark.parametrize(
    "recipe", ["residual", "rms_rope", "gated_delta_rule --seqlens 3,2 --with num_accepted"]
)
def test_the_limit_counts_the_inputs_and_the_outputs_together(recipe):
    size = sum(tensor.nbytes for tensor in generate(recipe).values())
    generate(f"{recipe} --max-bytes {size}")
    assert f"need {size} bytes" in refusal(f"gen {recipe} --max-bytes {size - 1} -o out")


@needs_npz
def test_the_files_of_a_case_share_the_limit_on_inflating():
    for name in "abc":
        np.savez_compressed(name, **{name: np.zeros(1000, np.float32)})
    for command in (
        "run --op fma a.npz b.npz c.npz -o out.npz",
        "export --op fma a.npz --in b.npz --in c=c.npz -o out.npz",
        "compare a.npz b.npz",
    ):
        assert "raise it with --max-bytes" in refusal(f"{command} --max-bytes 5000")
        lastbit(f"{command} --max-bytes 15000")


@needs_npz
def test_an_archive_has_the_same_bytes_at_any_time_and_place():
    for zone in ("UTC0", "EAST-11"):
        lastbit(f"gen swiglu -o {zone}.npz", env={**os.environ, "TZ": zone})
    assert Path("UTC0.npz").read_bytes() == Path("EAST-11.npz").read_bytes()


def test_a_c_header_compiles_and_holds_the_case():
    tensors = generate("causal_conv1d --seqlens 3,0,2 --with bias --activation relu")
    lastbit(f"export {CASE} -o first.h")
    lastbit("gen causal_conv1d --shape T=0 -o 2-empty.h")
    Path("dump.c").write_text(r"""
        #include "first.h"
        #include "2-empty.h"
        #include <stdio.h>
        static void dump(const struct lb_case_tensor* tensors, int count) {
          for (int i = 0; i < count; ++i) fwrite(tensors[i].data, 1, tensors[i].bytes, stdout);
        }
        int main(void) {
          const struct lb_case* c = &first_case;
          printf("%s %s=%s\n", c->op, c->options[0].name, c->options[0].choice);
          dump(c->inputs, c->input_count);
          dump(c->outputs, c->output_count);
          return (int)lb_2_empty_case.outputs[1].bytes;
        }""")
    subprocess.run(["cc", "-std=c99", "-pedantic", "-Wall", "-Werror", "dump.c"], check=True)
    data = b"".join(tensors[name].tobytes() for name in sorted(tensors))
    assert subprocess.check_output("./a.out") == b"causal_conv1d activation=relu\n" + data


def test_8_bit_dtypes_are_for_the_operations_that_take_them():
    lastbit(
        "gen matmul --dtype e4m3 --scaling block --shape 3,200,130 --output-dtype bf16 -o a.npz"
    )
    tensors = np.load("a.npz")
    assert tensors["in.b_scale"].shape == (2, 2)
    assert [tensors[name].itemsize for name in ("in.a", "out.y")] == [1, 2]
    for recipe, words in [
        ("softmax --dtype e5m2", "dtype: expected f32, f16 or bf16, got e5m2"),
        ("softmax --output-dtype e4m3", "y: expected f32, f16 or bf16, got e4m3"),
        ("causal_conv1d_states --output-dtype f32", "'y'"),
    ]:
        assert words in refusal(f"gen {recipe} -o refused.npz")
