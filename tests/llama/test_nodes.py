"""What single nodes do where ggml leaves the result open, or stops the program."""

import ctypes
import os
from ctypes import c_char_p, c_float, c_int, c_int64, c_size_t, c_void_p

import numpy as np
import pytest
from tools.bench.llama.programs import BIN

TYPES = {np.dtype("f4"): 0, np.dtype("f2"): 1, np.dtype("i4"): 26, np.dtype("i8"): 27}
ASCENDING, DESCENDING = c_int(0), c_int(1)


class InitParams(ctypes.Structure):
    _fields_ = [("size", c_size_t), ("buffer", c_void_p), ("no_alloc", ctypes.c_bool)]


class Graph:
    """Builds a graph with ggml's own functions, and computes it on the backend."""

    def __init__(self):
        self.library = ctypes.CDLL(str(BIN / "libggml.so"), ctypes.RTLD_GLOBAL)
        backend = os.environ.get("GGML_BACKEND_PATH", str(BIN / "libggml-lastbit.so"))
        if not self.call("backend_dev_by_name", c_char_p(b"lastbit")):
            self.call("backend_load", c_char_p(backend.encode()))
        self.backend = self.call("backend_init_by_name", c_char_p(b"lastbit"), None)
        self.context = self.call("init", InitParams(1 << 20, None, True))
        self.inputs = []

    def call(self, name, *arguments, result=c_void_p):
        function = getattr(self.library, f"ggml_{name}")
        function.restype = result
        return result(function(*arguments))

    def node(self, name, *arguments):
        return self.call(name, self.context, *arguments)

    def tensor(self, array):
        shape = (c_int64 * array.ndim)(*reversed(array.shape))
        self.inputs.append((self.node("new_tensor", TYPES[array.dtype], array.ndim, shape), array))
        return self.inputs[-1][0]

    def succeeds(self, node):
        graph = self.node("new_graph")
        self.call("build_forward_expand", graph, node)
        self.node("backend_alloc_ctx_tensors", self.backend)
        for tensor, array in self.inputs:
            self.transfer("set", tensor, array)
        return self.call("backend_graph_compute", self.backend, graph, result=c_int).value == 0

    def transfer(self, way, tensor, array):
        place = c_void_p(array.ctypes.data), c_size_t(0), c_size_t(array.nbytes)
        self.call(f"backend_tensor_{way}", tensor, *place)
        return array

    def read(self, tensor, dtype):
        count = self.call("nelements", tensor, result=c_int64).value
        return self.transfer("get", tensor, np.empty(count, dtype))

    def result(self, node, dtype):
        assert self.succeeds(node)
        return self.read(node, dtype)


@pytest.fixture
def g():
    return Graph()


#: Longer than the rows that a C++ library sorts by insertion, which keeps ties in order by itself.
TIED = np.tile(np.float32([1, np.nan, -0.0, np.inf, 1, 0, -np.inf, -2]), 9)


@pytest.mark.parametrize(("order", "sign"), [(ASCENDING, 1), (DESCENDING, -1)])
def test_a_sort_keeps_ties_in_order_and_puts_nans_last(g, order, sign):
    found = g.result(g.node("argsort", g.tensor(TIED), order), "i4")
    assert found.tolist() == np.argsort(sign * TIED, kind="stable").tolist()


def test_the_top_takes_the_first_of_ties(g):
    found = g.result(g.node("top_k", g.tensor(TIED), 12), "i4")
    assert found.tolist() == np.argsort(-TIED, kind="stable")[:12].tolist()


def test_a_cast_to_integers_truncates_and_saturates(g):
    x = np.float32([1.9, -1.9, 3e9, -3e9, np.inf, np.nan])
    found = g.result(g.node("cast", g.tensor(x), TYPES[np.dtype("i4")]), "i4")
    assert found.tolist() == [1, -1, 2**31 - 1, -(2**31), 2**31 - 1, 0]


@pytest.mark.parametrize("name", ["ceil", "floor"])
def test_rounding_is_exact_at_any_size(g, name):
    sizes = [0, 1e-45, 0.3, 0.5, 1, 1.5, 2.5, 2**22 + 0.5, 2**23 - 0.5, 2**23 + 1, 3e38, np.inf]
    x = np.float32([*sizes, *np.negative(sizes), np.nan])
    np.testing.assert_array_equal(g.result(g.node(name, g.tensor(x)), "f4"), getattr(np, name)(x))


@pytest.mark.parametrize("index", [-1, 3])
def test_a_bad_index_is_named_and_no_row_is_stored(g, index, capfd):
    cache = g.tensor(np.zeros((3, 8), "f2"))
    rows, indices = g.tensor(np.ones((2, 8), "f4")), g.tensor(np.int64([0, index]))
    assert not g.succeeds(g.node("set_rows", cache, rows, indices))
    assert f"expected indices from 0 to 2, got {index}" in capfd.readouterr().err
    assert not g.read(cache, "f2").any()


@pytest.mark.parametrize("index", [-1, 3])
def test_a_bad_index_is_named_and_no_row_is_read(g, index, capfd):
    table, indices = g.tensor(np.ones((3, 8), "f4")), g.tensor(np.int32([0, index]))
    assert not g.succeeds(g.node("get_rows", table, indices))
    assert f"expected indices from 0 to 2, got {index}" in capfd.readouterr().err


def test_a_far_position_turns_by_the_right_angle(g):
    """ggml's own tests stop at position 512."""
    position, base = 100_000, 1e6
    x = g.tensor(np.tile(np.float32([1, 0]), 32).reshape(1, 1, 64))
    floats = map(c_float, (base, 1, 0, 1, 32, 1))
    node = g.node("rope_ext", x, g.tensor(np.int32([position])), None, 64, 0, 0, *floats)
    turned = g.result(node, "f4").view("c8")
    angles = position * base ** (-np.arange(32) / 32)
    # As in ggml, the ratio between neighbouring frequencies is rounded, and its error adds up.
    allowed = angles * (np.arange(32) + 4) * 2.0**-23 + 2.0**-22
    assert (abs(turned - np.exp(1j * angles)) <= allowed).all()
