"""The modes on PyTorch's own samples of its operators, beside stock PyTorch.

A seeded few of each operator's samples run. LASTBIT_ALL_SAMPLES=1 takes them all.
"""

import functools
import os
import random
import re
import warnings

import pytest
import torch
from tools.recorder.calls import DTYPES, digest_of
from torch.utils._pytree import tree_leaves, tree_map

import lastbit
from lastbit._torch.as_gpu import modes, table
from support import MODES

EVERY_SAMPLE = bool(os.environ.get("LASTBIT_ALL_SAMPLES"))
KINDS = (*DTYPES, torch.int64, torch.bool)
# These return memory that nothing has written, or have no kernel in a plain build.
LEFT_OUT = ("empty", "new_empty", "resize", "jiterator", "sparse", "_flash", "_efficient")
# How far two sound orders of summation may lie apart, as a share of the largest magnitude.
TOLERANCE = {torch.float32: 2e-5, torch.float16: 4e-3, torch.bfloat16: 3e-2}

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(autouse=True)
def one_thread():
    """The samples are tiny, and waking a team for each would take most of the time."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


@functools.cache
def operators():
    # The import freezes `torch.backends`, which other tests set.
    with warnings.catch_warnings(action="ignore"), torch.backends.__allow_nonbracketed_mutation():
        from torch.testing._internal.common_methods_invocations import op_db
    return [op for op in op_db if not op.name.startswith(LEFT_OUT)]


def moved(arguments, device="cpu"):
    """A copy with the same strides and offsets."""

    def move(x):
        if isinstance(x, torch.device) or (isinstance(x, str) and x == "cpu"):
            return device
        if not isinstance(x, torch.Tensor) or x.layout is not torch.strided or x.is_meta:
            return x
        storage = x.untyped_storage().clone().to(device=device)
        return x.new_empty(0, device=device).set_(storage, x.storage_offset(), x.shape, x.stride())

    return tree_map(move, arguments)


def outcome(function, arguments, device="cpu"):
    args, kwargs = moved(arguments, device)
    torch.default_generator.manual_seed(0)
    try:
        return function(*args, **kwargs)
    except lastbit.UnknownOperationError:
        raise
    except Exception as error:
        return error


def arguments_of(sample):
    return (sample.input, *sample.args), sample.kwargs


def samples_of(op, dtype):
    """`op.sample_inputs` would inspect the stack for each, which takes most of the time."""
    torch.default_generator.manual_seed(0)
    return op.sample_inputs_func(op, "cpu", dtype, False)


def is_served(op):
    """Sparing the samples of what the mode refuses outright saves most of the time."""
    for dtype in (torch.float32, torch.int64):
        samples = samples_of(op, dtype) if op.supports_dtype(dtype, "cpu") else ()
        for _, sample in zip(range(12), samples, strict=False):
            try:
                with lastbit.as_gpu():
                    result = outcome(op, arguments_of(sample))
            except lastbit.UnknownOperationError:
                continue
            if any(x.numel() for x in tree_leaves(result) if isinstance(x, torch.Tensor)):
                return True
    return op.name in ("allclose", "equal", "histc")


def calls_of(op):
    """Each chosen sample, also with other strides, in place and into an output."""
    for dtype in filter(lambda dtype: op.supports_dtype(dtype, "cpu"), KINDS):
        samples = list(samples_of(op, dtype))
        random.Random(f"{op.full_name} {dtype}").shuffle(samples)
        for sample in samples if EVERY_SAMPLE else samples[: 6 if dtype == KINDS[0] else 2]:
            args, kwargs = arguments_of(sample)
            tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
            if any(x.layout is not torch.strided for x in tensors):
                continue
            yield "plain", op, (args, kwargs)
            if not op.name.startswith("as_strided"):
                yield "reversed axes", op, tree_map(with_reversed_axes, (args, kwargs))
                yield "with gaps", op, arguments_of(sample.noncontiguous())
            if op.inplace_variant is not None:
                yield "in place", op.inplace_variant, (args, kwargs)
            result = outcome(op, (args, kwargs)) if op.supports_out else None
            if isinstance(result, (torch.Tensor, tuple)):
                out = tree_map(lambda y: y.new_empty(0), tuple(tree_leaves(result)))
                out = out if isinstance(result, tuple) else out[0]
                yield "into an output", op, (args, kwargs | {"out": out})
    for error in op.error_inputs_func(op, "cpu") if op.error_inputs_func else ():
        yield "bad", op, arguments_of(error.sample_input)


def with_reversed_axes(x):
    if not isinstance(x, torch.Tensor):
        return x
    backwards = [*reversed(range(x.ndim))]
    return x.permute(backwards).contiguous().permute(backwards)


def strides_of(x):
    return [step for step, length in zip(x.stride(), x.shape, strict=True) if length > 1]


def widened(x):
    is_narrow = isinstance(x, torch.Tensor) and x.dtype in DTYPES[1:]
    return x.float() if is_narrow else torch.float32 if x is DTYPES[1] or x is DTYPES[2] else x


def is_near(ours, theirs, dtype):
    if ours.is_complex():
        ours, theirs = (torch.view_as_real(x.resolve_conj()) for x in (ours, theirs))
    if not ours.is_floating_point():
        return torch.equal(ours, theirs)
    ours, theirs = ours.double(), theirs.double()
    scale = max([1, *theirs[theirs.isfinite()].abs().topk(min(theirs.isfinite().sum(), 1))[0]])
    return torch.allclose(ours, theirs, 0, TOLERANCE.get(dtype, 2e-5) * scale, equal_nan=True)


def difference(function, arguments, ours, report):
    theirs = outcome(function, arguments)
    if isinstance(theirs, Exception) or isinstance(ours, Exception):
        only_on_the_gpu = isinstance(theirs, NotImplementedError) and "histogram" in str(theirs)
        return None if type(ours) is type(theirs) or only_on_the_gpu else f"{ours!r} for {theirs!r}"
    tensors = [x for x in tree_leaves(arguments) if isinstance(x, torch.Tensor)]
    least = max([x.dtype for x in tensors] or [None], key=lambda dtype: TOLERANCE.get(dtype, 0))
    has_ties = "equal values" in str(report)
    # Long rows keep their ties in order on the GPU, and not on the CPU.
    has_ties |= "sort" in getattr(function, "name", "") and tensors[0].shape == (8000,)
    # These samples have scores in the thousands, so one rounding in a projection moves the softmax.
    is_chaotic = "multi_head" in getattr(function, "name", "")
    for place, (a, b) in enumerate(zip(tree_leaves(ours), tree_leaves(theirs), strict=True)):
        if not isinstance(b, torch.Tensor):
            if a != b and a == a:
                return f"{a} for {b}"
        elif (a.dtype, a.shape) != (b.dtype, b.shape):
            return f"{a.dtype} {a.shape} for {b.dtype} {b.shape}"
        elif b.layout is not torch.strided or b.numel() == 0 or b.is_meta:
            continue
        elif strides_of(a) != strides_of(b):
            return f"strides {a.stride()} for {b.stride()}"
        elif is_chaotic or "sorted=" in str(report) or (has_ties and b.dtype == torch.int64):
            continue
        elif not is_near(a, b, dtype := b.dtype if b.itemsize == 2 else least):
            # The CPU's 16-bit kernels round in other places, so float32 is the judge.
            exact = tree_leaves(outcome(function, tree_map(widened, arguments)))
            if len(exact) <= place or not is_near(a, exact[place].to(a.dtype), dtype):
                return f"other values in result {place}"
    return None


def described(op, form, arguments):
    def show(x):
        return f"{x.dtype}{[*x.shape]}" if isinstance(x, torch.Tensor) else x

    return f"{op.full_name}, {form}, {tree_map(show, arguments)}"


def served_calls(mode, names=""):
    for op in filter(is_served, [op for op in operators() if re.search(names, op.name)]):
        for form, function, arguments in calls_of(op):
            try:
                with MODES[mode]() as report:
                    ours = outcome(function, arguments)
            except lastbit.UnknownOperationError:
                continue
            yield described(op, form, arguments), function, arguments, ours, report


def faults_of(calls):
    return [
        f"{name}: {fault}"
        for name, function, arguments, ours, report in calls
        if (fault := difference(function, arguments, ours, report))
    ]


@pytest.mark.parametrize("mode", ["reproducible", "stock"])
def test_the_other_modes_orders_have_pytorchs_values_too(mode):
    calls = [*served_calls(mode, "sum|mean|var|std|norm|softm|mm|matmul|linear|conv|attention")]
    assert len(calls) > 1000 and not (faults := faults_of(calls)), "\n".join(faults)


def test_every_replacement_has_pytorchs_values_dtypes_strides_and_errors(monkeypatch):
    reached = set()

    def counting(replacement):
        return lambda *args, **kwargs: reached.add(replacement) or replacement(*args, **kwargs)

    replacements = {name: entry.replacement for name, entry in table.OVERLOADS.items()}
    for name, entry in table.OVERLOADS.items():
        monkeypatch.setitem(
            table.OVERLOADS, name, entry._replace(replacement=counting(entry.replacement))
        )
    for name, watcher in table.FAMILIES.items():
        monkeypatch.setitem(table.FAMILIES, name, counting(watcher))
        replacements[name] = watcher
    monkeypatch.setattr(modes, "_route_of", functools.cache(modes._route_of.__wrapped__))
    faults = faults_of(served_calls("as_gpu"))
    assert not faults, "\n".join(faults)
    # PyTorch has no samples of these on a CPU. The tests of models and of layers cover them.
    unsampled = {"_grouped_mm", "_scaled_mm", "_scaled_mm_v2", "cudnn_batch_norm"}
    unsampled |= {"_native_batch_norm_legit_no_training", "_native_batch_norm_legit.no_stats"}
    unsampled |= {"_weight_norm_interface", "_upsample_bicubic2d_aa"}
    assert {name for name in replacements if replacements[name] not in reached} <= unsampled


def is_real_and_in_memory(y):
    if not isinstance(y, torch.Tensor):
        return False
    return y.layout is torch.strided and not (y.is_complex() or y.is_meta)


@pytest.mark.cuda
@pytest.mark.parametrize("mode", ["as_gpu", "stock"])
def test_a_sample_has_the_gpus_bits_or_is_reported(mode):
    compared, faults = 0, []
    for name, function, arguments, ours, report in served_calls(mode):
        results = tree_leaves(ours)
        if report.outside or ", bad, " in name:
            continue
        if all(is_real_and_in_memory(y) for y in results):
            theirs = outcome(function, arguments, "cuda")
            if not isinstance(theirs, Exception):
                compared += 1
                faults += [name] if digest_of(ours) != digest_of(theirs) else []
    print(f"{compared} results compared")
    assert compared > 5000 and not faults, "\n".join(faults)
