"""The backend without a model: its settings, and weights, which keep their bytes when packed."""

import ctypes
import os
from ctypes import c_bool, c_char_p, c_int, c_int64, c_size_t, c_uint8, c_void_p

import numpy as np
import pytest
from tools.bench.llama.programs import BIN, LASTBIT

ROWS, TERMS, TOKENS = 53, 256, 3  # Three panels and a part of one.
F32, WEIGHTS, SUCCESS, ABORTED = 0, 1, 0, 1
#: Each type's number, and the bytes of a row.
TYPES = {"f16": (1, 512), "q4_0": (2, 144), "q8_0": (8, 272), "q6_K": (14, 210)}


class Parameters(ctypes.Structure):
    _fields_ = (("size", c_size_t), ("memory", c_void_p), ("no_alloc", c_bool))


P = c_void_p
SIGNATURES = {
    "init": (P, Parameters),
    "new_tensor_2d": (P, P, c_int, c_int64, c_int64),
    "view_2d": (P, P, P, c_int64, c_int64, c_size_t, c_size_t),
    "mul_mat": (P, P, P, P),
    "new_graph": (P, P),
    "build_forward_expand": (None, P, P),
    "nbytes": (c_size_t, P),
    "get_data": (P, P),
    "quantize_chunk": (c_size_t, c_int, P, P, c_int64, c_int64, c_int64, P),
    "backend_load": (P, c_char_p),
    "backend_reg_get_proc_address": (P, P, c_char_p),
    "backend_init_by_name": (P, c_char_p, P),
    "backend_alloc_ctx_tensors": (P, P, P),
    "backend_buffer_set_usage": (None, P, c_int),
    "backend_tensor_set": (None, P, P, c_size_t, c_size_t),
    "backend_tensor_get": (None, P, P, c_size_t, c_size_t),
    "backend_tensor_memset": (None, P, c_uint8, c_size_t, c_size_t),
    "backend_graph_compute": (c_int, P, P),
}


@pytest.fixture(scope="module")
def ggml():
    library = ctypes.CDLL(str(BIN / "libggml.so"), ctypes.RTLD_GLOBAL)
    for name, (result, *arguments) in SIGNATURES.items():
        function = getattr(library, "ggml_" + name)
        function.restype, function.argtypes = result, arguments
        setattr(library, name, function)
    path = os.environ.get("GGML_BACKEND_PATH", BIN / "libggml-lastbit.so")
    library.entry = library.backend_load(os.fsencode(path))
    assert library.entry
    library.backend = library.backend_init_by_name(b"lastbit", None)
    return library


def drawn(ggml, kind, seed):
    number, width = TYPES[kind]
    values = np.random.default_rng(seed).standard_normal((ROWS, TERMS), np.float32)
    data = np.empty(ROWS * width, np.uint8)
    ggml.quantize_chunk(number, values.ctypes.data, data.ctypes.data, 0, ROWS, TERMS, None)
    return data


def read(ggml, tensor, offset=0, size=None):
    data = np.empty(ggml.nbytes(tensor) if size is None else size, np.uint8)
    ggml.backend_tensor_get(tensor, data.ctypes.data, offset, data.size)
    return data


class Weight:
    def __init__(self, ggml, kind, data):
        self.ggml, self.width = ggml, TYPES[kind][1]
        context = ggml.init(Parameters(1 << 12, None, True))
        self.tensor = ggml.new_tensor_2d(context, TYPES[kind][0], TERMS, ROWS)
        buffer = ggml.backend_alloc_ctx_tensors(context, ggml.backend)
        ggml.backend_buffer_set_usage(buffer, WEIGHTS)
        self.write(data)

    def write(self, data, offset=0):
        self.ggml.backend_tensor_set(self.tensor, data.ctypes.data, offset, data.size)

    def in_memory(self):
        return ctypes.string_at(self.ggml.get_data(self.tensor), ROWS * self.width)

    def product(self, skipped=0, backend=None, status=SUCCESS):
        """The bits of a product with the weight, or with a view that lacks its first rows."""
        ggml, weight = self.ggml, self.tensor
        context = ggml.init(Parameters(1 << 20, None, True))
        if skipped:
            start = skipped * self.width
            weight = ggml.view_2d(context, weight, TERMS, ROWS - skipped, self.width, start)
        x = ggml.new_tensor_2d(context, F32, TERMS, TOKENS)
        y = ggml.mul_mat(context, weight, x)
        graph = ggml.new_graph(context)
        ggml.build_forward_expand(graph, y)
        ggml.backend_alloc_ctx_tensors(context, ggml.backend)
        values = np.random.default_rng(9).standard_normal((TOKENS, TERMS), np.float32)
        ggml.backend_tensor_set(x, values.ctypes.data, 0, values.nbytes)
        assert ggml.backend_graph_compute(backend or ggml.backend, graph) == status
        return read(ggml, y).view(np.uint32).reshape(TOKENS, -1)


def packed(ggml, kind, data):
    weight = Weight(ggml, kind, data)
    weight.product()
    assert weight.in_memory() != data.tobytes(), "it is not packed"
    return weight


@pytest.mark.parametrize("kind", TYPES)
def test_any_part_of_a_packed_weight_reads_as_it_was_written(ggml, kind):
    data = drawn(ggml, kind, 0)
    weight = packed(ggml, kind, data)
    panel = 16 * weight.width
    for begin, end in ((0, data.size), (3, 9), (panel - 1, panel + 1), (panel + 5, data.size - 7)):
        assert (read(ggml, weight.tensor, begin, end - begin) == data[begin:end]).all()


@pytest.mark.parametrize("kind", TYPES)
def test_a_packed_weight_can_be_written_in_parts(ggml, kind):
    data, other = drawn(ggml, kind, 0), drawn(ggml, kind, 1)
    weight = packed(ggml, kind, data)
    begin, middle, end = 7 * weight.width, 20 * weight.width + 3, 50 * weight.width
    weight.write(other[middle:end], middle)
    weight.write(other[begin:middle], begin)
    ggml.backend_tensor_memset(weight.tensor, 0, weight.width, weight.width)
    data[begin:end] = other[begin:end]
    data[weight.width : 2 * weight.width] = 0
    assert (read(ggml, weight.tensor) == data).all()
    assert (weight.product() == Weight(ggml, kind, data).product()).all()


@pytest.mark.parametrize("kind", TYPES)
def test_a_view_of_a_packed_weight_has_its_rows(ggml, kind):
    weight = packed(ggml, kind, drawn(ggml, kind, 0))
    whole = weight.product()
    assert (weight.product(skipped=5) == whole[:, 5:]).all()
    assert (weight.product() == whole).all()


def test_a_program_can_abort_a_graph(ggml):
    callback = ctypes.CFUNCTYPE(c_bool, P)
    address = ggml.backend_reg_get_proc_address(ggml.entry, b"ggml_backend_set_abort_callback")
    backend, always = ggml.backend_init_by_name(b"lastbit", None), callback(lambda _: True)
    ctypes.CFUNCTYPE(None, P, callback, P)(address)(backend, always, None)
    weight = Weight(ggml, "q8_0", drawn(ggml, "q8_0", 0))
    assert not weight.product(backend=backend, status=ABORTED).any()


@pytest.mark.parametrize(
    "setting", ["BACKEND=cuda", "TARGET=sse2", "EXTENSION=amx", "ALLOW_FALLBACK=perhaps"]
)
def test_a_bad_variable_is_named(setting):
    name, value = f"LASTBIT_{setting}".split("=")
    done = LASTBIT.having(**{name: value}).attempt("llama-bench")
    assert done.returncode == 1
    assert f"lastbit: not loaded: {name}: " in done.stderr and value in done.stderr
