"""The operator library, in ONNX Runtime's own wheel and beside its own kernels."""

import re

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper, parser
from onnx.reference import ReferenceEvaluator
from tools.bench.onnx_engine import onnxruntime, providers
from tools.bench.onnx_hybrid import MICROSOFT, Hybrid, Sizes, model_of

import lastbit

each_domain = pytest.mark.parametrize("domain", [MICROSOFT, ""], ids=["microsoft", "standard"])
STOCK, PROVIDER, CUSTOM = "stock", "provider", "custom operators"
each_way = pytest.mark.parametrize("way", [PROVIDER, CUSTOM])
RULES = ["linear", "gated", "delta", "gated_delta"]
ATTENTION, CONV = "LinearAttention", "CausalConvWithState"
K, V = 20, 12


def values(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def attention_inputs(rule="gated_delta", heads=(2, 2, 2), length=9, channels=1, shared=False):
    queries, keys, states = heads
    return {
        "query": values(2, length, queries * K),
        "key": values(2, length, keys * K)[::-1] / K**0.5,
        "value": values(2, length, states * V),
        "past_state": values(2, states, K, V),
        "decay": -abs(values(2, length, states * channels)) if "gated" in rule else None,
        "beta": np.cos(values(2, length, 1 if shared else states)) ** 2
        if "delta" in rule
        else None,
    }


def conv_inputs(length=9, width=4):
    return {
        "input": values(2, 6, length),
        "weight": values(6, 1, width),
        "bias": values(6),
        "past_state": values(2, 6, width - 1),
    }


def graph(op, inputs, domain=MICROSOFT, third=None, opset=None, **attributes):
    """A model of one node, and its inputs."""
    given = {name: np.ascontiguousarray(x) for name, x in inputs.items() if x is not None}
    names = [name if name in given else "" for name in inputs]
    while not names[-1]:
        names.pop()
    outputs = ["y", "state"] + [third] * (third is not None)
    node = helper.make_node(op, names, outputs, domain=domain, **attributes)
    first = given[names[0]]
    state = given.get("past_state", first)
    types = [helper.np_dtype_to_tensor_dtype(x.dtype) for x in (first, state, state)]
    model = model_of([node], given, dict(zip(filter(None, outputs), types, strict=False)))
    model.opset_import[0].version = opset or model.opset_import[0].version
    return model, given


def attention(inputs, domain=MICROSOFT, heads=(2, 2, 2), **attributes):
    attributes = {"q_num_heads": heads[0], "kv_num_heads": heads[2]} | attributes
    return graph(ATTENTION, inputs, domain, **attributes)


def session_of(model, way, threads=2, entries=(), **settings):
    """Of a model or a file. With the engine's fallback, a failed session would be a stock one."""
    options = onnxruntime.SessionOptions()
    for name, value in {"intra_op_num_threads": threads, **settings}.items():
        setattr(options, name, value)
    for entry in entries:
        options.add_session_config_entry(*entry)
    if way == CUSTOM:
        options.register_custom_ops_library(lastbit.onnxruntime_library())
    source = model if isinstance(model, str) else model.SerializeToString()
    chosen = providers(way == PROVIDER)
    return onnxruntime.InferenceSession(source, options, chosen, enable_fallback=False)


def run(model, inputs, way, threads=2):
    return session_of(model, way, threads).run(None, inputs)


def assert_close(actual, expected, tolerance=1e-5):
    for ours, theirs in zip(actual, expected, strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        ours, theirs = ours.astype(np.float64), theirs.astype(np.float64)
        np.testing.assert_allclose(ours, theirs, 0, tolerance * abs(theirs).max(initial=0))


def assert_as_stock(model, inputs, ways=(PROVIDER, CUSTOM)):
    """The engine has no kernels for the standard's operators, so ONNX's reference judges those."""
    if model.graph.node[0].domain == MICROSOFT:
        expected = run(model, inputs, STOCK)
    else:
        expected = ReferenceEvaluator(model).run(None, inputs)
    results = [tuple(run(model, inputs, way)) for way in ways]
    assert_close(results[0], expected)
    lastbit.testing.assert_equal(results[-1], results[0])


SIZES = Sizes(layers=5, hidden=32, heads=2, head=16, mlp=48)


@each_domain
@pytest.mark.parametrize("way, names_domain", [(PROVIDER, False), (CUSTOM, False), (CUSTOM, True)])
def test_a_hybrid_model_in_prefill_and_cached_decoding(domain, way, names_domain, capfd):
    hybrid = Hybrid(SIZES, domain, batch=2)
    entries = [("lastbit.domain", domain or "ai.onnx")] * names_domain
    ours = session_of(hybrid.model, way, entries=entries, log_severity_level=1)
    log = capfd.readouterr().err
    assert [
        log.count(f"lastbit {lastbit.__version__} runs a {op}") for op in (ATTENTION, CONV)
    ] == [4, 4]
    assert ("QuickGeluFusion modified: 1" in log) == (names_domain or way == PROVIDER)

    sessions = [ours, session_of(Hybrid(SIZES, MICROSOFT).model, STOCK)]
    caches = [hybrid.empty_cache] * 2
    for length in (37, 1, 1, 3):
        x = hybrid.tokens(length)
        results = [s.run(None, {"x": x} | cache) for s, cache in zip(sessions, caches, strict=True)]
        assert_close(*results)
        assert not np.array_equal(results[0][0], results[1][0])
        caches = [dict(zip(hybrid.empty_cache, result[2:], strict=True)) for result in results]


def fusable_model():
    model = parser.parse_model("""
        <ir_version: 10, opset_import: ["": 21]>
        model (float[1, 4, 4] x, float[4, 4] w) => (float[1, 4, 4] y, float[4, 4] z)
        <float[4] b = {1, 2, 3, 4}, float half = {0.5}> {
            t = Transpose<perm = [0, 2, 1]>(x)
            product = MatMul(x, t)
            scaled = Mul(product, half)
            biased = Add(scaled, b)
            gelu = Gelu(biased)
            sum = Add(gelu, x)
            y = LayerNormalization(sum, b, b)
            gemm = Gemm(w, w, b)
            z = Relu(gemm)
        }""")
    return model, {"x": values(1, 4, 4), "w": values(4, 4)}


def with_weights(text, inputs, **weights):
    model = parser.parse_model('<ir_version: 10, opset_import: ["": 21]>' + text)
    model.graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in weights.items())
    return model, inputs


def quantised_model():
    text = """
        model (float[4, 32] x) => (float[4, 32] y) <float step = {0.05}, uint8 zero = {128}> {
            bytes, scale, offset = DynamicQuantizeLinear(x)
            sums = MatMulInteger(bytes, w, offset)
            floats = Cast<to = 1>(sums)
            both = Mul(scale, step)
            product = Mul(floats, both)
            narrow = QuantizeLinear(product, step, zero)
            wide = DequantizeLinear(narrow, step, zero)
            sigmoid = Sigmoid(wide)
            result = QuantizeLinear(sigmoid, step, zero)
            y = DequantizeLinear(result, step, zero)
        }"""
    return with_weights(text, {"x": values(4, 32)}, w=values(32, 32).astype(np.int8))


def convolution_block():
    text = """
        model (float[1, 16, 8, 8] x) => (float[1, 16, 8, 8] y) {
            first = Conv<pads = [1, 1, 1, 1]>(x, w)
            active = Relu(first)
            second = Conv<pads = [1, 1, 1, 1]>(active, w)
            sum = Add(second, x)
            y = Relu(sum)
        }"""
    return with_weights(text, {"x": values(1, 16, 8, 8)}, w=values(16, 16, 3, 3))


def hybrid_model():
    hybrid = Hybrid(SIZES, MICROSOFT)
    return hybrid.model, {"x": hybrid.tokens(5)} | hybrid.empty_cache


@pytest.mark.parametrize("make", [fusable_model, quantised_model, convolution_block, hybrid_model])
@pytest.mark.parametrize("suffix", ["onnx", "ort"])
def test_a_model_is_optimised_and_saved_as_by_the_engine_alone(make, suffix, tmp_path):
    model, inputs = make()
    paths = {way: str(tmp_path / f"{way}.{suffix}") for way in (STOCK, PROVIDER)}
    stock, ours = (
        tuple(session_of(model, way, optimized_model_filepath=path).run(None, inputs))
        for way, path in paths.items()
    )
    assert_close(ours, stock)
    for way, expected in ((STOCK, stock), (PROVIDER, ours)):
        saved = session_of(paths[PROVIDER], way)
        lastbit.testing.assert_equal(tuple(saved.run(None, inputs)), expected)
    if suffix == "onnx":
        theirs, mine = map(onnx.load, paths.values())
        nodes = [sorted((x.domain, x.op_type) for x in m.graph.node) for m in (theirs, mine)]
        assert nodes[0] == nodes[1] and any(domain for domain, _ in nodes[0])
        assert theirs.opset_import == mine.opset_import


def test_nodes_in_a_branch_are_taken(capfd):
    model = parser.parse_model("""
        <ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>
        model (bool c, float[2, 6, 9] x, float[6, 1, 4] w) => (float[2, 6, 9] y) {
            y = If<
                then_branch = one () => (float[2, 6, 9] a) {
                    a, state = com.microsoft.CausalConvWithState(x, w)
                },
                else_branch = other () => (float[2, 6, 9] b) { b = Neg(x) }
            >(c)
        }""")
    inputs = {"c": np.array(True), "x": values(2, 6, 9), "w": values(6, 1, 4)}
    ours = session_of(model, PROVIDER, log_severity_level=1)
    assert f"runs a {CONV}" in capfd.readouterr().err
    assert_close(ours.run(None, inputs), run(model, inputs, STOCK))


@each_way
@pytest.mark.parametrize("threads", [1, 2])
def test_calls_are_cut_for_the_sessions_threads_and_not_the_hosts(way, threads, capfd):
    model, inputs = attention(attention_inputs())
    session = session_of(model, way, threads, log_severity_level=1)
    session.run(None, inputs)
    session.run(None, inputs)
    (count,) = re.findall(r"counts the session's threads: (\d+)", capfd.readouterr().err)
    assert 1 <= int(count) <= threads


def test_custom_operators_let_a_model_load_although_the_engine_would_fuse_it():
    assert_close(run(*fusable_model(), CUSTOM), run(*fusable_model(), STOCK))


def test_the_options_keep_their_entries_and_an_unknown_domain_is_refused():
    options, key = onnxruntime.SessionOptions(), "optimization.disable_specified_optimizers"
    options.add_session_config_entry(key, "ReshapeFusion")
    options.register_custom_ops_library(lastbit.onnxruntime_library())
    assert options.get_session_config_entry(key).startswith("ReshapeFusion;")
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("lastbit.domain", "microsoft")
    with pytest.raises(
        Exception, match="lastbit.domain: expected com.microsoft or ai.onnx, got mi"
    ):
        options.register_custom_ops_library(lastbit.onnxruntime_library())


@each_domain
@each_way
@pytest.mark.parametrize("threads", [1, 3])
def test_the_results_are_lastbits_own_bits(domain, way, threads):
    inputs = attention_inputs(length=700)
    q, k, v = (inputs[name].reshape(2, 700, 2, -1) for name in ("query", "key", "value"))
    y, state = lastbit.gated_delta_rule(
        *(q, k, v, inputs["decay"], inputs["beta"]),
        initial_state=inputs["past_state"],
        final_state=True,
    )
    result = run(*attention(inputs, domain), way, threads)
    lastbit.testing.assert_equal(tuple(result), (y.reshape(2, 700, -1), state))

    inputs = conv_inputs(length=50000)
    x, weight, bias, past = inputs.values()
    y, _ = lastbit.causal_conv1d(
        x.swapaxes(1, 2), weight[:, 0].T, bias, initial_state=past, activation="silu"
    )
    result = run(*graph(CONV, inputs, domain, activation="silu"), way, threads)
    lastbit.testing.assert_equal(tuple(result), (y.swapaxes(1, 2), x[:, :, -3:]))


@each_domain
@pytest.mark.parametrize("rule", RULES)
def test_each_rule_with_grouped_heads_channel_decays_and_a_shared_beta(domain, rule):
    # Queries, keys and states. Only com.microsoft's takes fewer queries or keys than states.
    groupings = [(2, 2, 2), (6, 2, 2), (4, 1, 1)]
    groupings += [(2, 2, 4), (2, 4, 4), (4, 2, 4), (2, 3, 6), (8, 2, 4)] if domain else []
    for heads in groupings:
        for length, channels, shared in ((9, 1, False), (1, K, True), (9, K, False)):
            inputs = attention_inputs(rule, heads, length, channels, shared)
            assert_as_stock(*attention(inputs, domain, heads, update_rule=rule))
    inputs = attention_inputs(rule) | {"past_state": None}
    assert_as_stock(*attention(inputs, domain, update_rule=rule, scale=0.3, chunk_size=4))


@pytest.mark.parametrize("rule", RULES[:3])
def test_inputs_that_a_rule_does_not_use_are_ignored_as_by_the_engine(rule):
    assert_as_stock(*attention(attention_inputs(), update_rule=rule))


@pytest.mark.parametrize("size", [1e-30, 1e15, 1e30])
def test_a_rule_without_a_delta_holds_at_any_size(size):
    inputs = attention_inputs("linear")
    inputs |= {name: inputs[name] * size for name in ("value", "past_state")}
    assert_as_stock(*attention(inputs, update_rule="linear"))


@pytest.mark.parametrize("rule", RULES[:2])
@pytest.mark.parametrize(
    "name, value", [("key", 1e16), ("value", 1e30), ("value", np.inf), ("past_state", 1e22)]
)
def test_a_rule_without_a_delta_recalls_nothing_from_its_state(rule, name, value):
    inputs = attention_inputs(rule)
    inputs[name][(0,) * inputs[name].ndim] = value
    model, inputs = attention(inputs, update_rule=rule)
    for ours, stock in zip(*(run(model, inputs, way) for way in (PROVIDER, STOCK)), strict=True):
        np.testing.assert_allclose(ours, stock, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("channels", [1, K])
def test_an_extreme_sequence_changes_no_bit_of_another(channels):
    heads = (2, 2, 4)
    inputs = attention_inputs("gated", heads, channels=channels)
    before = run(*attention(inputs, heads=heads, update_rule="gated"), PROVIDER)
    inputs["value"][1] *= 1e30
    after = run(*attention(inputs, heads=heads, update_rule="gated"), PROVIDER)
    lastbit.testing.assert_equal(tuple(x[0] for x in after), tuple(x[0] for x in before))


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_value_heads_and_the_state_after_each_token_in_opset_29(rule, dtype):
    """ONNX Runtime 1.32 refuses this opset unless custom operators are registered."""
    for heads, more in (((2, 2, 6), {"kv_num_heads": 2, "v_num_heads": 6}), ((4, 2, 2), {})):
        for length in (9, 0):
            inputs = attention_inputs(rule, heads, length)
            inputs["past_state"] = inputs["past_state"].astype(dtype)
            with_states, without = (
                attention(inputs, "", heads, update_rule=rule, third=third, opset=29, **more)
                for third in ("states", "")
            )
            result = run(*with_states, CUSTOM)
            expected = ReferenceEvaluator(with_states[0]).run(None, with_states[1])
            assert_close(result, expected, max(1e-5, np.finfo(dtype).eps))
            lastbit.testing.assert_equal(tuple(result[:2]), tuple(run(*without, CUSTOM)))


@pytest.mark.parametrize("dilation", [2, 5])
@pytest.mark.parametrize("length, width", [(0, 3), (1, 4), (3, 2), (10, 4), (23, 3), (4, 1)])
def test_a_dilated_convolution(dilation, length, width):
    past = values(2, 6, (width - 1) * dilation)
    for state in (None, past):
        inputs = conv_inputs(length, width) | {"past_state": state}
        assert_as_stock(*graph(CONV, inputs, "", opset=29, dilation=dilation), ways=[CUSTOM])
        assert_as_stock(*graph(CONV, inputs, dilation=dilation, activation="silu"))
    by_time = inputs | {name: inputs[name].swapaxes(1, 2) for name in ("input", "past_state")}
    assert_as_stock(*graph(CONV, by_time, dilation=dilation, channels_last=1))

    model, inputs = graph(CONV, inputs, dilation=dilation)
    expected = run(model, inputs, PROVIDER)
    shared = {"y": np.empty_like(expected[0]), "state": inputs["past_state"]}
    lastbit.testing.assert_equal(tuple(run_bound(model, inputs, shared, PROVIDER)), tuple(expected))


def test_the_convolutions_third_output_may_be_empty():
    assert_as_stock(*graph(CONV, conv_inputs(), third=""))


@each_domain
@pytest.mark.parametrize("activation", ["none", "silu", "swish"])
def test_the_convolution(domain, activation):
    for length, width in ((9, 4), (1, 4), (2, 7), (5, 1)):
        for absent in ({}, {"bias": None}, {"bias": None, "past_state": None}):
            inputs = conv_inputs(length, width) | absent
            assert_as_stock(*graph(CONV, inputs, domain, activation=activation))


def test_the_convolution_with_channels_last():
    inputs = conv_inputs() | {"input": values(2, 9, 2, 3), "past_state": values(2, 3, 2, 3)}
    assert_as_stock(*graph(CONV, inputs, channels_last=1, activation="silu"))


@each_way
def test_no_tokens_leave_the_states_as_they_were(way):
    for model, inputs in (attention(attention_inputs(length=0)), graph(CONV, conv_inputs(0))):
        y, state = run(model, inputs, way)
        assert y.size == 0 and np.array_equal(state, inputs["past_state"])


def run_bound(model, inputs, outputs, way):
    """Through addresses, which also serves types that the engine's NumPy interface lacks."""
    session = session_of(model, way)
    binding = session.io_binding()
    for bind, arrays in ((binding.bind_input, inputs), (binding.bind_output, outputs)):
        for name, x in arrays.items():
            bind(name, "cpu", 0, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape, x.ctypes.data)
    session.run_with_iobinding(binding)
    return list(outputs.values())


DTYPES = [np.float32, np.float16, ml_dtypes.bfloat16]


@each_way
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shares_state", [False, True])
def test_each_dtype_and_a_state_that_is_bound_in_place(way, dtype, shares_state):
    def narrowed(inputs):
        return {name: x if x is None else x.astype(dtype) for name, x in inputs.items()}

    graphs = [graph(CONV, narrowed(conv_inputs()), "", activation="silu")]
    for rule in ("gated", "gated_delta"):
        inputs = attention_inputs(rule, (4, 2, 2))
        for state in (None, *(inputs["past_state"].astype(kind) for kind in DTYPES)):
            given = narrowed(inputs) | {"past_state": state}
            graphs += [attention(given, "", (4, 2, 2), update_rule=rule)]
    for model, inputs in graphs:
        expected = ReferenceEvaluator(model).run(None, inputs)
        y, state = (np.full(x.shape, np.nan, x.dtype) for x in expected)
        state = inputs.get("past_state", state) if shares_state else state
        result = run_bound(model, inputs, {"y": y, "state": state}, way)
        for ours, theirs in zip(result, expected, strict=True):
            assert_close([ours], [theirs], max(1e-5, 2 * float(ml_dtypes.finfo(ours.dtype).eps)))


@pytest.mark.parametrize(
    "op, name, value",
    [(CONV, "ndim", 2), (CONV, "state_window", 2), (ATTENTION, "state_window", 2)],
)
def test_the_provider_leaves_what_it_cannot_compute_to_the_engine(op, name, value):
    if op == CONV:
        model, _ = graph(CONV, conv_inputs(), **{name: value})
    else:
        model, _ = attention(attention_inputs(), **{name: value})
    with pytest.raises(Exception, match=f"CPU {op} .*support.* {name}"):
        session_of(model, PROVIDER)


@pytest.mark.parametrize(
    "op, change, attributes, message",
    [
        (CONV, {}, {"ndim": 2}, "ndim: expected 1, since lastbit computes no other, got 2"),
        (CONV, {}, {"dilation": 0}, "dilation: expected at least 1, got 0"),
        (CONV, {}, {"dilation": 2**62}, "dilation: expected a history whose length fits"),
        (CONV, {}, {"third": "update"}, "state_update: expected no name"),
        (CONV, {}, {"dilation": [2]}, "dilation: expected an integer, got an attribute of another"),
        (CONV, {}, {"state_window": 2}, "state_window: expected 0"),
        (CONV, {}, {"state_length": 5}, "state_length: expected 0"),
        (CONV, {}, {"activation": "relu"}, "activation: expected silu, swish or none, got relu"),
        (CONV, {"input": values(6, 9)}, {}, "input: expected shape [batch, channels, length], got"),
        (CONV, {"weight": values(6, 2, 4)}, {}, "weight: expected shape [6, 1, 4], got [6, 2, 4]"),
        (CONV, {"past_state": values(2, 6, 4)}, {}, "past_state: expected shape [2, 6, 3], got"),
        (ATTENTION, {}, {"state_window": 2}, "state_window: expected 0"),
        (ATTENTION, {}, {"v_num_heads": 3}, "v_num_heads: expected a multiple of kv_num_heads"),
        (ATTENTION, {}, {"scale": 1}, "scale: expected a float, got an attribute of another type"),
        (ATTENTION, {}, {"update_rule": "rwkv"}, "update_rule: expected linear, gated, delta or"),
        (ATTENTION, {}, {"q_num_heads": 3}, "q_num_heads: expected a multiple or a divisor of"),
        (ATTENTION, {}, {"kv_num_heads": 0}, "kv_num_heads: expected at least 1, got 0"),
        (ATTENTION, {"key": values(2, 9, 30)}, {}, "key: expected heads of the query's size 20"),
        (ATTENTION, {"value": values(2, 8, 24)}, {}, "value: expected shape [2, 9, 24], got"),
        (ATTENTION, {"value": values(2, 9, 7)}, {}, "value: expected a last axis that splits into"),
        (ATTENTION, {"past_state": values(2, 2, V, K)}, {}, "past_state: expected shape [2, 2, 20"),
        (ATTENTION, {"decay": None}, {}, "decay: expected shape [batch, length, heads] or"),
        (ATTENTION, {"decay": values(2, 9, 3)}, {}, "decay: expected shape [2, 9, 40], got"),
        (ATTENTION, {"beta": values(2, 9, 3)}, {}, "beta: expected shape [2, 9, 2], got [2, 9, 3]"),
    ],
)
def test_what_lastbit_cannot_compute_is_refused_with_its_cause(op, change, attributes, message):
    if op == CONV:
        model, inputs = graph(CONV, conv_inputs() | change, **attributes)
    else:
        model, inputs = attention(attention_inputs() | change, **attributes)
    with pytest.raises(Exception, match=f"lastbit: {op}: ") as error:
        run(model, inputs, CUSTOM)
    assert message in str(error.value)
