"""Verifies and times one workload's contenders, on the tensors that lastbit-bench makes."""

import importlib.util
import inspect
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import groupby
from typing import Any

import lastbit_peers as native  # type: ignore[import-not-found]
import torch
from tools.ops.peer import Function, Onnx, Peer
from torch import Tensor

import lastbit
from lastbit._catalog import CATALOG

from ..turns import timed
from . import torch_state
from .pools import OPENMP, Cores
from .rows import FIXED_COST, PeerRow, Row, Settings

Call = Callable[[], Any]

#: Of the error's norm to the result's. The peers round elsewhere and sum in other orders.
TOLERANCE = {torch.float32: 1e-3, torch.float16: 4e-3, torch.bfloat16: 3e-2}
SAMPLE = 1 << 16
#: A peer that needs longer for a call is timed once, outside the turns.
SLOW_SECONDS = 0.5


class WrongOutputError(RuntimeError):
    pass


@dataclass
class Form:
    """One way to make a row's call from Python."""

    call: Call
    #: Gets the outputs from what the call returned.
    results: Callable[[Any], Any] = lambda returned: returned
    pool: object = OPENMP


def versions(settings: Settings) -> str:
    with_ggml = native.ggml_version and "ggml" in settings.peers
    ggml = f"ggml {native.ggml_version}" if with_ggml else "no ggml"
    named = [f"PyTorch {torch.__version__.split('+')[0]}"]
    if "onnxruntime" in settings.peers:
        from .onnx_session import VERSION

        named.append(f"ONNX Runtime {VERSION}")
    return f"{', '.join(named)} and {ggml}"


def _compiled(function: Function) -> Function:
    torch.compiler.reset()  # Or each call would first try the guards of earlier rows.
    return torch.compile(function, fullgraph=True, dynamic=False)


def _bound(function: Function, tensors: dict[str, Tensor], wrap: bool = False) -> Call:
    names = list(inspect.signature(function).parameters)
    ready = _compiled(function) if wrap else function
    if names == ["t"]:
        return partial(ready, **tensors)
    return partial(ready, *(tensors[name] for name in names))


def _peer_of(row: Row) -> Peer | None:
    name = f"tools.ops.{CATALOG[row.op].family}.peers"
    if importlib.util.find_spec(name) is None:
        return None
    peer = getattr(importlib.import_module(name), row.op.upper(), None)
    return peer and peer.variants.get(row.variant, peer)


def _torch_calls(
    peer: Peer, row: Row, t: dict[str, Tensor]
) -> tuple[list[Call], Callable[[], Call]]:
    """The eager calls, and what makes the compiled one."""
    if peer.prefill and row.size != "decode":
        loop, step = peer.prefill
        return [partial(loop, step, **t)], lambda: partial(loop, _compiled(step), **t)
    compiled = peer.compiled or peer.eager[0]
    return [_bound(function, t) for function in peer.eager], lambda: _bound(compiled, t, wrap=True)


def _sample(tensor: Tensor) -> Tensor:
    """Values from the first to the last, whatever the layout."""
    count = min(SAMPLE, tensor.numel())
    return tensor.take(torch.arange(count) * (tensor.numel() - 1) // max(count - 1, 1))


def _samples(results: Any) -> list[Tensor]:
    if isinstance(results, Tensor):
        return [_sample(results)]
    return [sample for result in results if result is not None for sample in _samples(result)]


def _require_close(who: str, samples: list[Tensor], expected: list[Tensor], dtype: Any) -> None:
    for got, wanted in zip(samples, expected, strict=True):
        error = (got.double() - wanted.double()).norm() / wanted.double().norm()
        if not error <= max(TOLERANCE[dtype], TOLERANCE[wanted.dtype]):
            raise WrongOutputError(f"{who}: an output is off by {error:.2g} of its norm")


def _onnx_form(graph: Onnx, threads: int) -> Form:
    from .onnx_session import Session  # Only now: `--without onnxruntime` needs no such package.

    session = Session(graph, threads)
    pool = session if threads > 1 else OPENMP
    return Form(session.run, lambda _: graph.results([*session.outputs.values()]), pool)


def _contender(form: Form, problem: Any, cores: Cores) -> Any:
    call = form.call

    def repeat(count: int) -> None:
        for _ in range(count):
            call()

    def prepare() -> None:
        cores.give_to(form.pool)
        problem.restore()

    return native.Contender(repeat, prepare)


def _faster_than(limit: float, forms: list[Form], seconds: list[float]) -> list[Form]:
    return [form for form, once in zip(forms, seconds, strict=True) if once < limit]


class Match:
    """The contenders of a workload in one dtype, verified and warm."""

    def __init__(self, index: int, flavours: list[Row], peer: Peer, settings: Settings) -> None:
        self.peer = peer
        self.rows = flavours
        self.settings = settings
        self.threads = settings.threads
        self.problem = native.Problem(index)
        self.large = flavours[0].size == "large"
        self.cores = Cores()
        self.timed_once: dict[str, float] = {}
        self.contenders: list[tuple[str, Any]] = []
        self.samples: list[tuple[str, list[Tensor]]] = []
        row, tensors = flavours[0], self.problem.inputs()
        first = next(iter(tensors.values()))
        self.with_ggml = False
        if row.variant == FIXED_COST:
            self._enter("eager", Form(partial(torch.add, first, first)))
        else:
            self._add_torch(row, tensors)
            if "ggml" in settings.peers:
                self._add_ggml(row, tensors)
            # Last, so that a contender from Python follows it and takes the cores back.
            if "onnxruntime" in settings.peers and row.dtype in peer.onnx_dtypes:
                self._add_onnxruntime(tensors)
        for flavour in flavours:
            self._add_lastbit(flavour, tensors, first.dtype)

    def _enter(self, who: str, form: Form) -> None:
        self.contenders.append((who, _contender(form, self.problem, self.cores)))

    def _thread_counts(self) -> list[int]:
        """Other libraries may wake all the threads they have, which small rows do not repay."""
        return [self.threads] if self.large else sorted({1, self.threads})

    def _first_run(self, who: str, form: Form) -> float:
        """Keeps the outputs for verification, and returns the seconds."""
        self.problem.restore()
        start = time.perf_counter()
        returned = form.call()
        seconds = time.perf_counter() - start
        self.samples.append((who, _samples(form.results(returned))))
        return seconds

    def _warm_run(self, form: Form) -> float:
        self.cores.give_to(form.pool)
        return torch_state.on_settled_heap(timed(form.call))

    def _add_forms(self, who: str, forms: list[Form]) -> None:
        cold = [self._first_run(who, form) for form in forms]
        timing = self.settings.seconds is not None
        if self.large and timing and (len(forms) > 1 or cold[0] > SLOW_SECONDS):
            # One call of a large row is long enough to rule a form out.
            forms = _faster_than(max(3 * SLOW_SECONDS, 5 * min(cold)), forms, cold)
            warm = [self._warm_run(form) for form in forms]
            if min(warm) > SLOW_SECONDS:
                self.timed_once[who] = min(warm)
                return
            forms = _faster_than(2 * min(warm), forms, warm)
        for form in forms:
            self._enter(who, form)

    def _add_torch(self, row: Row, tensors: dict[str, Tensor]) -> None:
        eager, make_compiled = _torch_calls(self.peer, row, self.peer.given(tensors))
        self._add_forms("eager", [Form(call) for call in eager])
        if "compiled" in self.settings.peers and self.peer.worth_compiling:
            self._add_forms("compiled", [Form(make_compiled())])

    def _add_ggml(self, row: Row, tensors: dict[str, Tensor]) -> None:
        if not native.ggml_version or row.dtype not in self.peer.ggml_dtypes:
            return
        self.with_ggml = True
        for threads in self._thread_counts():
            self.problem.restore()
            form = self.peer.ggml(tensors)
            graph = native.GgmlGraph(form.graph or row.op, form.inputs, threads)
            self.samples.append(("ggml", _samples(form.results(graph.run()))))
            self.contenders.append(("ggml", graph.contender()))

    def _add_onnxruntime(self, tensors: dict[str, Tensor]) -> None:
        self.problem.restore()
        graphs = self.peer.onnx(tensors)
        counts = self._thread_counts()
        self._add_forms("onnxruntime", [_onnx_form(g, n) for n in counts for g in graphs])

    def _add_lastbit(self, row: Row, tensors: dict[str, Tensor], dtype: torch.dtype) -> None:
        self.problem.restore()
        self.problem.verify(row.math, row.target, self.threads)
        outputs = {name: _sample(output) for name, output in self.problem.outputs().items()}
        expected = [outputs[name] for name in self.peer.outputs or outputs]
        for who, samples in self.samples:
            _require_close(f"{row.name}: {who}", samples, expected, dtype)

        arguments = self.peer.arguments(tensors) | ({"math": row.math} if row.math else {})
        call = partial(getattr(lastbit, self.peer.function or row.op), **arguments)
        self.problem.restore()
        got = _samples(call())[0]
        if not CATALOG[row.op].outputs and self.large:
            # Too large to restore, so each call changes it further; the norm is what stays.
            _require_close(row.name, [got.float().norm()], [expected[0].float().norm()], torch.half)
        elif not torch.equal(got, expected[0]):
            raise WrongOutputError(f"{row.name}: Python and C++ give different bits")
        self._enter(f"python {row.math}", Form(call))
        if self.with_ggml:
            self.contenders.append(
                (f"cpp {row.math}", self.problem.contender(row.math, row.target, self.threads))
            )

    def time(self, seconds: float) -> list[PeerRow]:
        contenders = [contender for _, contender in self.contenders]
        run = partial(native.time_row, contenders, self.large, seconds)
        medians = torch_state.on_settled_heap(run)
        best = dict(self.timed_once)
        for (who, _), median in zip(self.contenders, medians, strict=True):
            best[who] = min(median, best.get(who, median))

        def of(row: Row) -> dict[str, float]:
            named = {who.removesuffix(f" {row.math}"): value for who, value in best.items()}
            return {who: value for who, value in named.items() if " " not in who}

        return [PeerRow(**asdict(row), seconds=of(row)) for row in self.rows]


def compare(names: list[str], settings: Settings) -> Iterator[PeerRow]:
    """Times the named rows beside the peers.

    In float32 lastbit runs in `portable` and in the operation's default flavour.
    """
    torch_state.set_up(settings)
    rows = [
        (index, Row(op, variant, size, dtype, math, settings.target))
        for index, (op, variant, size, dtype, math, is_default) in enumerate(native.rows())
        if is_default or math == "portable"
    ]
    rows = [(index, row) for index, row in rows if row.name in names and not row.is_tenfold]
    if any(row.size == "large" for _, row in rows):
        torch_state.page_in_heap()
    for _, group in groupby(rows, lambda entry: replace(entry[1], math="")):
        indices, flavours = zip(*group, strict=True)
        if (peer := _peer_of(flavours[0])) is None:
            continue
        with torch.inference_mode(), lastbit.using(target=settings.target):
            match = Match(indices[0], list(flavours), peer, settings)
            if (seconds := settings.seconds) is not None:
                yield from match.time(seconds)
            del match
