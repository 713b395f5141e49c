"""The operator library, in ONNX Runtime's own wheel and beside its own kernels."""

import ml_dtypes
import numpy as np
import pytest
from onnx import helper, parser
from onnx.reference import ReferenceEvaluator
from tools.bench.onnx_engine import onnxruntime, session_of
from tools.bench.onnx_hybrid import MICROSOFT, Hybrid, Sizes, model_of

import lastbit

each_domain = pytest.mark.parametrize("domain", [MICROSOFT, ""], ids=["microsoft", "standard"])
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


def graph(op, inputs, domain=MICROSOFT, **attributes):
    """A model of one node, and its inputs."""
    given = {name: np.ascontiguousarray(x) for name, x in inputs.items() if x is not None}
    names = [name if name in given else "" for name in inputs]
    while not names[-1]:
        names.pop()
    node = helper.make_node(op, names, ["y", "state"], domain=domain, **attributes)
    first = given[names[0]]
    types = [
        helper.np_dtype_to_tensor_dtype(x.dtype) for x in (first, given.get("past_state", first))
    ]
    return model_of([node], given, dict(zip(node.output, types, strict=True))), given


def attention(inputs, domain=MICROSOFT, heads=(2, 2, 2), **attributes):
    attributes = {"q_num_heads": heads[0], "kv_num_heads": heads[2]} | attributes
    return graph(ATTENTION, inputs, domain, **attributes)


def run(model, inputs, with_lastbit=True, threads=2):
    return session_of(model, with_lastbit, threads).run(None, inputs)


def assert_close(actual, expected, tolerance=1e-5):
    for ours, theirs in zip(actual, expected, strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        ours, theirs = ours.astype(np.float64), theirs.astype(np.float64)
        np.testing.assert_allclose(ours, theirs, 0, tolerance * abs(theirs).max(initial=0))


def assert_as_stock(model, inputs):
    """The engine has no kernels for the standard's operators, so ONNX's reference judges those."""
    if model.graph.node[0].domain == MICROSOFT:
        assert_close(run(model, inputs), run(model, inputs, with_lastbit=False))
    else:
        assert_close(run(model, inputs), ReferenceEvaluator(model).run(None, inputs))


@each_domain
@pytest.mark.parametrize("names_domain", [False, True])
def test_a_hybrid_model_in_prefill_and_cached_decoding(domain, names_domain, capfd):
    sizes = Sizes(layers=5, hidden=32, heads=2, head=16, mlp=48)
    hybrid = Hybrid(sizes, domain, batch=2)
    options = onnxruntime.SessionOptions()
    if names_domain:
        options.add_session_config_entry("lastbit.domain", domain or "ai.onnx")
    options.log_severity_level = 1
    options.register_custom_ops_library(lastbit.onnxruntime_library())
    ours = onnxruntime.InferenceSession(hybrid.model.SerializeToString(), options)
    log = capfd.readouterr().err
    assert [
        log.count(f"lastbit {lastbit.__version__} runs a {op}") for op in (ATTENTION, CONV)
    ] == [4, 4]
    assert ("QuickGeluFusion modified: 1" in log) == names_domain

    sessions = [ours, session_of(Hybrid(sizes, MICROSOFT).model, with_lastbit=False)]
    caches = [hybrid.empty_cache] * 2
    for length in (37, 1, 1, 3):
        x = hybrid.tokens(length)
        results = [s.run(None, {"x": x} | cache) for s, cache in zip(sessions, caches, strict=True)]
        assert_close(*results)
        assert not np.array_equal(results[0][0], results[1][0])
        caches = [dict(zip(hybrid.empty_cache, result[2:], strict=True)) for result in results]


def test_a_model_of_other_operators_loads_although_the_engine_would_fuse_them():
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
    inputs = {"x": values(1, 4, 4), "w": values(4, 4)}
    assert_close(run(model, inputs), run(model, inputs, with_lastbit=False))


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
@pytest.mark.parametrize("threads", [1, 3])
def test_the_results_are_lastbits_own_bits(domain, threads):
    inputs = attention_inputs(length=700)
    q, k, v = (inputs[name].reshape(2, 700, 2, -1) for name in ("query", "key", "value"))
    y, state = lastbit.gated_delta_rule(
        *(q, k, v, inputs["decay"], inputs["beta"]),
        initial_state=inputs["past_state"],
        final_state=True,
    )
    result = run(*attention(inputs, domain), threads=threads)
    lastbit.testing.assert_equal(tuple(result), (y.reshape(2, 700, -1), state))

    inputs = conv_inputs(length=50000)
    x, weight, bias, past = inputs.values()
    y, _ = lastbit.causal_conv1d(
        x.swapaxes(1, 2), weight[:, 0].T, bias, initial_state=past, activation="silu"
    )
    result = run(*graph(CONV, inputs, domain, activation="silu"), threads=threads)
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


@pytest.mark.parametrize("size", [1e-30, 1e15])
def test_a_rule_without_a_delta_holds_at_any_size(size):
    inputs = attention_inputs("linear")
    inputs |= {name: inputs[name] * size for name in ("value", "past_state")}
    assert_as_stock(*attention(inputs, update_rule="linear"))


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


def test_no_tokens_leave_the_states_as_they_were():
    for model, inputs in (attention(attention_inputs(length=0)), graph(CONV, conv_inputs(0))):
        y, state = run(model, inputs)
        assert y.size == 0 and np.array_equal(state, inputs["past_state"])


def run_bound(model, inputs, outputs):
    """Through addresses, which also serves types that the engine's NumPy interface lacks."""
    session = session_of(model, with_lastbit=True)
    binding = session.io_binding()
    for bind, arrays in ((binding.bind_input, inputs), (binding.bind_output, outputs)):
        for name, x in arrays.items():
            bind(name, "cpu", 0, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape, x.ctypes.data)
    session.run_with_iobinding(binding)
    return list(outputs.values())


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("shares_state", [False, True])
def test_each_dtype_and_a_state_that_is_bound_in_place(dtype, shares_state):
    def narrowed(inputs):
        return {name: x if x is None else x.astype(dtype) for name, x in inputs.items()}

    graphs = [graph(CONV, narrowed(conv_inputs()), "", activation="silu")]
    for rule in ("gated", "gated_delta"):
        inputs = attention_inputs(rule, (4, 2, 2))
        for state in ({}, {"past_state": inputs["past_state"]}, {"past_state": None}):
            graphs += [attention(narrowed(inputs) | state, "", (4, 2, 2), update_rule=rule)]
    for model, inputs in graphs:
        expected = ReferenceEvaluator(model).run(None, inputs)
        y, state = (np.full(x.shape, np.nan, x.dtype) for x in expected)
        state = inputs.get("past_state", state) if shares_state else state
        result = run_bound(model, inputs, {"y": y, "state": state})
        assert_close(result, expected, max(1e-5, 2 * float(ml_dtypes.finfo(dtype).eps)))


@pytest.mark.parametrize(
    "op, change, attributes, message",
    [
        (CONV, {}, {"ndim": 2}, "ndim: expected 1, since lastbit computes no other, got 2"),
        (CONV, {}, {"dilation": 2}, "dilation: expected 1"),
        (CONV, {}, {"dilation": [2]}, "dilation: expected an integer, got an attribute of another"),
        (CONV, {}, {"state_window": 2}, "state_window: expected 0"),
        (CONV, {}, {"state_length": 5}, "state_length: expected 0"),
        (CONV, {}, {"activation": "relu"}, "activation: expected silu, swish or none, got relu"),
        (CONV, {"input": values(6, 9)}, {}, "input: expected shape [batch, channels, length], got"),
        (CONV, {"weight": values(6, 2, 4)}, {}, "weight: expected shape [6, 1, 4], got [6, 2, 4]"),
        (CONV, {"past_state": values(2, 6, 4)}, {}, "past_state: expected shape [2, 6, 3], got"),
        (ATTENTION, {}, {"state_window": 2}, "state_window: expected 0"),
        (ATTENTION, {}, {"v_num_heads": 4}, "v_num_heads: expected 2"),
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
        (
            ATTENTION,
            {"value": values(2, 9, 24) * 1e30},
            {"update_rule": "gated"},
            "value: expected",
        ),
    ],
)
def test_what_lastbit_cannot_compute_is_refused_with_its_cause(op, change, attributes, message):
    if op == CONV:
        model, inputs = graph(CONV, conv_inputs() | change, **attributes)
    else:
        model, inputs = attention(attention_inputs() | change, **attributes)
    with pytest.raises(Exception, match=f"lastbit: {op}: ") as error:
        run(model, inputs)
    assert message in str(error.value)
