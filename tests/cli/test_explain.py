import faulty_kernels as kernels
import numpy as np
import pytest
from command_line import CASE, RECORDED, bits, check_output, generate, lastbit, reports, save

CONV = "causal_conv1d --with bias"
SILU = f"{CONV} --activation silu"
DELTA = "gated_delta_rule --shape K=16 --with initial_state"
ATTENTION = "attention --shape 1,4,12,20,16,2 --causal"
STOCK = f"{ATTENTION} --order stock"
FLASH = "attention --shape 1,2,12,200,16 --order triton --scale 2"
PRODUCT = "matmul --dtype f32 --with bias"

# The variants, the case, the kernel, and its switches if they have other names.
FAULTS = [
    ("math_cuda_fast", "swiglu --dtype f32 --math cuda_precise", kernels.swiglu, ""),
    ("math_cuda_precise", "swiglu --dtype f32", kernels.swiglu),
    ("math_cuda_precise", f"{SILU} --dtype f32", kernels.conv_silu),
    ("math_portable", "swiglu --dtype f32", kernels.swiglu),
    ("math_rounded", "swiglu --dtype f32", kernels.swiglu),
    ("silu_as_product", "swiglu --dtype f32 --math portable", kernels.swiglu,
     "silu_as_product math_portable"),
    ("silu_as_quotient", f"{SILU} --dtype f32 --math portable", kernels.conv_silu,
     "silu_as_quotient math_portable"),
    ("ieee_rsqrt", "rms_rope --dtype f32", kernels.rms_rope),
    ("bias_first", f"{SILU} --dtype f32", kernels.conv_silu),
    ("bias_last", f"{CONV} --dtype f32 --order bias_first", kernels.conv, ""),
    ("order_bias_first", f"{SILU} --dtype f32", kernels.conv_silu),
    ("order_bias_last", f"{SILU} --dtype f32 --order bias_first", kernels.conv_silu, ""),
    ("dropped_bias", CONV, kernels.conv),
    ("dropped_rounding", "swiglu", kernels.swiglu),
    ("dropped_rounding", "residual --dtype f16", kernels.residual),
    ("dropped_rounding", "cast_rope --dtype f32", kernels.cast_rope),
    ("dropped_rounding", "rms_rope", kernels.rms_rope),
    ("dropped_input_rounding", "cast_rope --dtype f32", kernels.cast_rope),
    ("dropped_table_rounding", "cast_rope --dtype f32", kernels.cast_rope),
    ("dropped_product_rounding", "cast_rope --dtype f32", kernels.cast_rope),
    ("rounded_parameters", "residual --parameter-dtype f32", kernels.residual),
    ("rounded_before_activation", SILU, kernels.conv_silu),
    ("rounded_before_residual", f"{SILU} --with residual", kernels.conv_silu),
    ("rounded_before_residual", "residual --with f32_stream", kernels.residual_stream, ""),
    ("rounded_before_weight", "rms_norm --shape R=64,D=4 --with weight", kernels.rms_norm),
    ("rounded_before_bias", "matmul --order portable --with bias", kernels.matmul),
    ("contracted_fma", "residual --dtype f32", kernels.residual),
    ("contracted_fma", "cast_rope", kernels.cast_rope),
    ("contracted_fma_sin", "rms_rope --dtype f32", kernels.rms_rope),
    ("contracted_fma_first", "cast_rope", kernels.cast_rope),
    ("contracted_fma_second", "rms_rope --dtype f32", kernels.rms_rope),
    ("unfused_fma", f"{CONV} --dtype f32", kernels.conv),
    ("unfused_fma", "rms_rope --dtype f32", kernels.rms_rope),
    ("unfused_rotation", "rms_rope --dtype f32", kernels.rms_rope),
    ("truncated_store", "swiglu", kernels.swiglu),
    ("truncated_store", f"{SILU} --dtype f16", kernels.conv_silu),
    ("truncated_store", DELTA, kernels.delta_rule),
    ("ties_away_store", "residual --values ties", kernels.residual),
    ("truncated_intermediates", "swiglu", kernels.swiglu),
    ("flushed_subnormals", "residual --dtype f32 --values subnormal", kernels.residual),
    ("flushed_subnormals", f"{CONV} --values subnormal", kernels.conv),
    ("flushed_subnormal_inputs", "residual --dtype f16 --values subnormal", kernels.residual),
    ("flushed_subnormal_outputs", "swiglu --values subnormal", kernels.swiglu),
    ("accumulate_16bit", CONV, kernels.conv),
    ("accumulate_16bit_products", f"{SILU} --dtype f16", kernels.conv_silu),
    ("accumulate_16bit_state", DELTA, kernels.delta_rule),
    ("sequential_sum", "rms_rope --dtype f32", kernels.rms_rope),
    ("ignored_state", f"{CONV},initial_state", kernels.conv),
    ("ignored_state", DELTA, kernels.delta_rule),
    ("stale_state", "causal_conv1d_update", kernels.conv_update_state),
    ("ignored_boundaries", f"{CONV} --seqlens 9,0,20,4", kernels.conv),
    ("pairwise_sum", "row_sum --dtype f32 --shape 64,256", kernels.row_sum),
    ("halved_sum", "row_sum --dtype f32 --shape 64,256", kernels.row_sum),
    ("float64_sum", "row_sum --dtype f32 --shape 64,256", kernels.row_sum),
    ("split_k_2", PRODUCT, kernels.matmul),
    ("split_k_4", PRODUCT, kernels.matmul),
    ("split_k_8", PRODUCT, kernels.matmul),
    ("tf32_truncated", PRODUCT, kernels.matmul),
    ("tf32_rounded", PRODUCT, kernels.matmul),
    ("bf16_state", DELTA, kernels.delta_rule),
    ("bf16_state", f"{DELTA} --dtype f32", kernels.delta_rule),
    ("bf16_carried_state", DELTA, kernels.delta_rule),
    ("bf16_initial_state", DELTA, kernels.delta_rule),
    ("decay_after_update", DELTA, kernels.delta_rule),
    ("decay_after_output", DELTA, kernels.delta_rule),
    ("undecayed_prediction", DELTA, kernels.delta_rule),
    ("zero_padding", "softmax --shape 16,70", kernels.softmax),
    ("unrounded_activations", "quantized_matmul --weight-format q8_0", kernels.dequantised_product),
    ("causal_other_corner", ATTENTION, kernels.attention),
    ("causal_hides_diagonal", ATTENTION, kernels.attention),
    ("causal_shows_next", ATTENTION, kernels.attention),
    ("alternating_heads", ATTENTION, kernels.attention),
    ("dropped_scale", ATTENTION, kernels.attention),
    ("dropped_log2e", FLASH, kernels.flash_attention),
    ("unrescaled_output", FLASH, kernels.flash_attention),
    ("unrescaled_denominator", FLASH, kernels.flash_attention),
    # Unlike cuDNN, this kernel does not round its weights.
    ("causal_other_corner dropped_rounding", STOCK, kernels.attention),
    ("other_option dropped_rounding", STOCK, kernels.attention, "dropped_scale"),
    ("head_grouping dropped_rounding", STOCK, kernels.attention, "alternating_heads"),
    ("sequential_sum accumulate_16bit", "rms_rope", kernels.rms_rope),
    ("dropped_rounding truncated_store", "swiglu --dtype f16", kernels.swiglu),
    ("math_portable bias_first unfused_fma", f"{SILU} --dtype f32", kernels.conv_silu),
]  # fmt: skip
OUTPUTS = {kernels.rms_rope: "q", kernels.conv_update_state: "state"}


def named(report):
    return [{variant["name"] for variant in cause} for cause in report["causes"]]


@pytest.mark.parametrize("row", FAULTS, ids=lambda row: f"{row[0]}: {row[1]}")
def test_a_faulty_kernel_is_named(row):
    variants, recipe, kernel = row[:3]
    switches = row[3] if len(row) > 3 else variants
    output = kernel(generate(recipe), switches.split())
    causes = named(check_output(OUTPUTS.get(kernel, "y"), output, "--search-seconds 60"))
    assert set(variants.split()) in causes
    assert len(causes) <= 2


def test_every_variant_has_a_faulty_kernel():
    listed = [line.split()[0] for line in lastbit("explain").stdout.splitlines()]
    assert {*listed[: listed.index("swapped_inputs")]} == {
        row[0] for row in FAULTS if " " not in row[0]
    }


@pytest.mark.parametrize("dtype", ["f32", "bf16"])
@pytest.mark.parametrize("share", [0.001, 0.3])
@pytest.mark.parametrize(
    "recipe",
    [
        "swiglu",
        "cast_rope",
        "rms_rope",
        "gdn_gating",
        "silu_pad_frames",
        SILU,
        "causal_conv1d_backward --activation silu",
        "mamba3_siso --shape 1,9,2,8,8 --with Z,state",
        DELTA,
    ],
)
def test_noise_has_no_cause(recipe, share, dtype):
    random = np.random.default_rng(0)
    outputs = {k: v for k, v in generate(f"{recipe} --dtype {dtype}").items() if k[0] == "o"}
    for array in outputs.values():
        flat = bits(array).reshape(-1)
        flat[random.choice(flat.size, 3 + int(share * flat.size), replace=False)] ^= 1
    save("noisy.safetensors", outputs)
    for report in reports(f"check {CASE} --out noisy.safetensors --search-seconds 600").values():
        assert report["causes"] == []
        assert not report["search_cut_short"]


def test_a_fault_with_one_more_wrong_bit_is_not_named():
    y = kernels.swiglu(generate("swiglu"), ["truncated_store"])
    bits(y)[-1, -1] ^= 4
    assert check_output("y", y)["causes"] == []
    assert "no known variant" in lastbit(f"explain {CASE} --out mine.safetensors", status=1).stdout


def test_an_output_that_overwrote_its_input_is_explained():
    tensors = generate("swiglu")
    x = tensors["in.x"].copy()
    x[:, :200] = kernels.swiglu(tensors, ["dropped_rounding"])
    assert named(check_output("x", x)) == [{"dropped_rounding"}]


@pytest.mark.parametrize(
    ("recording", "wrong_option", "variants"),
    [
        ("swiglu-fast-f32", "--math cuda_precise", "math_cuda_fast"),
        ("swiglu-precise-specials-f32", "--math cuda_fast", "math_cuda_precise"),
        ("causal_conv1d-biasfirst-silu-f32", "--order bias_last", "bias_first order_bias_first"),
        ("causal_conv1d-silu-f32", "--order bias_first", "bias_last order_bias_last"),
    ],
)
def test_a_real_gpu_kernel_is_recognised(recording, wrong_option, variants):
    report = reports(f"check {wrong_option}", RECORDED / f"{recording}.safetensors")["y"]
    assert named(report) == [{variant} for variant in variants.split()]
