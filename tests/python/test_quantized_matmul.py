"""Encoded weights, against the `gguf` package, which shares no code with lastbit."""

import ml_dtypes
import numpy as np
import pytest
import torch

import lastbit
from support import assert_same_bits

gguf = pytest.importorskip("gguf")

Type = gguf.GGMLQuantizationType
FLOATS = ["F32", "F16", "BF16"]
# From the manual: where a block's words lie, and its scales.
WORDS = {"Q4_0": (2, 18), "Q4_1": (4, 20), "Q5_0": (2, 22), "Q5_1": (4, 24), "Q8_0": (2, 34)}
WORDS |= {"Q2_K": (0, 80), "Q3_K": (0, 108), "Q4_K": (4, 144), "Q5_K": (4, 176), "Q6_K": (0, 208)}
WORDS |= {"IQ4_NL": (2, 18), "IQ4_XS": (4, 136), "MXFP4": (1, 17)}
WORDS |= {"F32": (0, 4), "F16": (0, 0), "BF16": (0, 0)}
SCALES = {"Q2_K": (80, 82), "Q3_K": (108,), "Q6_K": (208,)}
SCALES |= dict.fromkeys(["Q4_1", "Q5_1", "Q4_K", "Q5_K"], (0, 2))


def arbitrary_bytes(name, *shape, seed=0):
    """`shape` counts weights."""
    byte_shape = gguf.quant_shape_to_byte_shape(shape, Type[name])
    return np.random.default_rng(seed).integers(0, 256, byte_shape, np.uint8)


def drawn(name, *shape):
    """Arbitrary codes, with moderate scales."""
    random = np.random.default_rng(1)
    if name in FLOATS:
        return gguf.quantize(random.standard_normal(shape, np.float32), Type[name]).view(np.uint8)
    weight = arbitrary_bytes(name, *shape)
    blocks = weight.reshape(-1, gguf.GGML_QUANT_SIZES[Type[name]][1])
    if name == "MXFP4":
        blocks[:, 0] = random.integers(120, 128, len(blocks))
        return weight
    for at in SCALES.get(name, (0,)):
        scales = random.standard_normal((len(blocks), 1)) / 256
        blocks[:, at : at + 2] = scales.astype(np.float16).view(np.uint8)
    return weight


def values_of(weight, name):
    with np.errstate(all="ignore"):
        return gguf.dequantize(weight, Type[name])


def as_rounded(x, name):
    """The activations that the manual's formula multiplies by, in float64."""
    if name in FLOATS:
        return x.astype(np.float64)
    blocks = x.reshape(-1, gguf.GGML_QUANT_SIZES[Type[name]][0])
    largest = np.abs(blocks).max(-1, keepdims=True)
    levels = np.rint(blocks.astype(np.float64) * (np.float32(127) / largest))
    return (levels * (largest / np.float32(127))).reshape(x.shape)


def on(device, array):
    return torch.from_numpy(array).to(device)


@pytest.mark.parametrize("name", WORDS)
def test_dequantize_has_the_bits_of_gguf_on_arbitrary_bytes(name, device):
    weight = arbitrary_bytes(name, 2, 35, 1024)
    expected = values_of(weight, name)
    for given in (on(device, weight), lastbit.pack_weights(on(device, weight), name)):
        actual = lastbit.dequantize(given, name).cpu().numpy()
        assert (np.isnan(actual) == np.isnan(expected)).all()
        assert (actual.view(np.uint32) == expected.view(np.uint32))[~np.isnan(expected)].all()


@pytest.mark.parametrize("name", WORDS)
def test_the_product_is_that_of_ggufs_values_and_the_rounded_activations(name, device):
    weight = drawn(name, 35, 768)
    x = np.random.default_rng(2).standard_normal((2, 3, 768), np.float32)
    bias = np.linspace(-1, 1, 35, dtype=np.float32)
    rounded, values = as_rounded(x, name), values_of(weight, name).astype(np.float64)
    allowed = 2**-21 * (np.abs(rounded) @ np.abs(values).T + 1)
    x, weight = on(device, x), on(device, weight)
    y = lastbit.quantized_matmul(x, weight, Type[name], on(device, bias))
    assert (np.abs(y.cpu().numpy() - (rounded @ values.T + bias)) <= allowed).all()
    packed = lastbit.pack_weights(weight, name)
    assert_same_bits(lastbit.quantized_matmul(x, packed, bias=on(device, bias)), y)


@pytest.mark.parametrize("name", WORDS)
def test_the_packed_layout_is_as_the_manual_states_it(name):
    weight = arbitrary_bytes(name, 35, 512)
    size, (first, end) = gguf.GGML_QUANT_SIZES[Type[name]][1], WORDS[name]
    blocks = weight[:32].reshape(2, 16, -1, size).swapaxes(1, 2).copy()  # Panel, block, row, byte.
    if name in ("Q5_0", "Q5_1"):
        bits = np.unpackbits(blocks[..., first : first + 4], axis=-1, bitorder="little")
        moved = bits.reshape(*bits.shape[:-1], 8, 4).swapaxes(-1, -2)
        blocks[..., first : first + 4] = np.packbits(moved, axis=-1, bitorder="little")[..., 0]
    starts = [*range(0, first, 2), *range(first, end, 4), *range(end, size, 2)]
    cells = [x.reshape(*x.shape[:2], -1) for x in np.split(blocks, starts[1:], axis=-1)]
    expected = np.concatenate([np.concatenate(cells, axis=-1).reshape(32, -1), weight[32:]])
    packed = lastbit.pack_weights(weight, name)
    assert (packed.format, packed.layout) == (name.lower(), "packed_1")
    assert (packed.data == expected).all()
    assert (lastbit.unpack_weights(lastbit.PackedWeights(expected, name)) == weight).all()
    assert lastbit.pack_weights(weight, name, out=weight).data is weight
    assert (weight == expected).all()


@pytest.fixture
def tensors(tmp_path):
    """Those of a GGUF file, by name."""
    random = np.random.default_rng(3)
    writer = gguf.GGUFWriter(tmp_path / "model.gguf", "llama")
    for name in [*FLOATS, "Q4_0", "Q8_0", "TQ2_0"]:
        data = gguf.quantize(random.standard_normal((19, 256), np.float32), Type[name])
        writer.add_tensor(name, data, raw_dtype=Type[name])
    writer.add_tensor("norm", random.standard_normal(7, np.float32))
    writer.add_tensor("experts", drawn("MXFP4", 3, 19, 256), raw_dtype=Type.MXFP4)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return {tensor.name: tensor for tensor in gguf.GGUFReader(tmp_path / "model.gguf").tensors}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", [*FLOATS, "Q4_0", "Q8_0"])
def test_a_readers_tensors_and_arrays_work_as_they_are(tensors, name):
    tensor = tensors[name]
    x = np.random.default_rng(4).standard_normal((3, 256), np.float32)
    values = gguf.dequantize(tensor.data, tensor.tensor_type)
    assert (lastbit.dequantize(tensor) == values).all()
    assert (lastbit.dequantize(tensor, rows=[18, 0]) == values[[18, 0]]).all()
    tokens = np.array([[18, 0, 3], [3, 7, 1]])
    for rows in (tokens, torch.tensor(tokens)):
        assert np.array_equal(lastbit.dequantize(tensor, rows=rows), values[tokens])
    y = lastbit.quantized_matmul(x, tensor)
    np.testing.assert_allclose(y, as_rounded(x, name) @ values.T, atol=1e-4)
    assert lastbit.quantized_matmul(x, tensor.data, tensor.tensor_type).tobytes() == y.tobytes()
    for weight in (tensor, lastbit.pack_weights(tensor)):
        assert_same_bits(lastbit.quantized_matmul(torch.tensor(x), weight), torch.tensor(y))


def test_a_readers_vectors_experts_and_other_formats(tensors):
    assert (lastbit.dequantize(tensors["norm"]) == tensors["norm"].data).all()
    x, routes = np.random.default_rng(5).standard_normal((2, 256), np.float32), [[2, 0], [1, 2]]
    y = lastbit.quantized_matmul(x, tensors["experts"], experts=routes, dtype=np.float16)
    assert y.shape == (2, 2, 19)
    for token, choice in np.ndindex(2, 2):
        own = tensors["experts"].data[routes[token][choice]]
        alone = lastbit.quantized_matmul(x[token], own, "mxfp4", dtype=np.float16)
        assert y[token, choice].tobytes() == alone.tobytes()
    with pytest.raises(ValueError, match="format: expected one of f32, .* got TQ2_0"):
        lastbit.dequantize(tensors["TQ2_0"])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_float_weights_of_any_strides_have_the_bits_of_the_portable_product(dtype, device):
    x, weight = torch.randn(5, 37, device=device), torch.randn(37, 21, device=device).to(dtype).T
    expected = lastbit.matmul(x, weight.T.float(), order="portable")
    for given in (weight, weight.contiguous(), lastbit.pack_weights(weight)):
        assert_same_bits(lastbit.quantized_matmul(x, given), expected)
    if dtype == torch.bfloat16 and not x.is_cuda:
        in_numpy = weight.float().numpy().astype(ml_dtypes.bfloat16)
        assert_same_bits(torch.tensor(lastbit.quantized_matmul(x.numpy(), in_numpy)), expected)


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("routes", [None, [[1, 0], [1, 1], [0, 1]]])
def test_gradients_pass_through_the_rounding(routes, compiled, device):
    weight = drawn("Q4_K", 2, 19, 256)
    values = on(device, values_of(weight, "Q4_K"))
    packed = lastbit.pack_weights(on(device, weight if routes else weight[0]), "Q4_K")
    x = torch.randn(3, 256, device=device, requires_grad=True)

    def layer(x):
        return lastbit.quantized_matmul(x, packed, experts=routes)

    torch._dynamo.reset()
    y = (torch.compile(layer, fullgraph=True, backend="aot_eager") if compiled else layer)(x)
    assert_same_bits(y, layer(x.detach()))
    plain = (
        x @ values[0].T
        if routes is None
        else torch.einsum("tk,tunk->tun", x, values[torch.tensor(routes)])
    )
    upstream = torch.randn_like(y)
    actual, expected = (torch.autograd.grad(result, x, upstream)[0] for result in (y, plain))
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-3)


def test_an_enum_names_the_format_in_a_trace_of_any_batch():
    weight = torch.from_numpy(drawn("Q6_K", 19, 256))

    def layer(ids, weight):
        x = lastbit.dequantize(weight, Type.Q6_K, ids, dtype=torch.bfloat16)
        return lastbit.quantized_matmul(x, weight, Type.Q6_K, dtype=torch.float32)

    torch._dynamo.reset()
    compiled = torch.compile(layer, fullgraph=True, dynamic=True, backend="aot_eager")
    for ids in (torch.tensor([3, 18]), torch.tensor([0, 0, 7])):
        assert_same_bits(compiled(ids, weight), layer(ids, weight))


X, BYTES = np.ones((2, 64), np.float32), np.ones((17, 36), np.uint8)
PACKED = lastbit.PackedWeights(BYTES, "q4_0")
product = lastbit.quantized_matmul


@pytest.mark.parametrize(
    "error, message, call",
    [
        (TypeError, "format: expected the format of a uint8", lambda: product(X, BYTES)),
        (TypeError, "format: expected a name or a gguf", lambda: product(X, BYTES, 2)),
        (ValueError, "format: expected one of .* got Q4_K_M", lambda: product(X, BYTES, "Q4_K_M")),
        (
            ValueError,
            "format: expected the weight's own, q4_0",
            lambda: product(X, PACKED, "iq4_nl"),
        ),
        (ValueError, "format: expected the weight's own, f32", lambda: product(X, X, "q4_0")),
        (
            TypeError,
            "weight: expected uint8, .* got int8",
            lambda: product(X, BYTES.view("i1"), "q4_0"),
        ),
        (TypeError, "weight: expected an array", lambda: product(X, [1, 2], "q4_0")),
        (
            ValueError,
            "weight: expected rows of 36 bytes .* got 35",
            lambda: product(X, BYTES[:, 1:], "q4_0"),
        ),
        (ValueError, "x: expected whole q4_0 blocks", lambda: product(X[:, 1:], PACKED)),
        (ValueError, "weight: expected .*N, S", lambda: product(X, BYTES.ravel(), "q4_0")),
        (
            ValueError,
            "experts: expected .* got 1",
            lambda: product(X, BYTES[None], "q4_0", experts=[[0], [1]]),
        ),
        (
            ValueError,
            "bias: expected None",
            lambda: product(X, BYTES[None], "q4_0", X[0, :17], experts=[[0], [0]]),
        ),
        (
            ValueError,
            "needs no gradient",
            lambda: product(torch.ones(4), torch.ones(2, 4, requires_grad=True)),
        ),
        (TypeError, "expected unpacked weights", lambda: lastbit.pack_weights(PACKED)),
        (TypeError, "expected PackedWeights, got ndarray", lambda: lastbit.unpack_weights(BYTES)),
        (
            ValueError,
            "layout: expected packed_1",
            lambda: lastbit.PackedWeights(BYTES, "q4_0", "gguf"),
        ),
        (ValueError, "rows: expected .* got 17", lambda: lastbit.dequantize(PACKED, rows=[17])),
        (ValueError, "weight: expected rows of whole", lambda: lastbit.dequantize(BYTES, "q8_0")),
        (ValueError, "out: expected shape", lambda: lastbit.dequantize(BYTES[0], "q4_0", out=X)),
    ],
)
def test_bad_input_is_named(error, message, call):
    with pytest.raises(error, match=message):
        call()
