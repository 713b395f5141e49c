"""Every processor gives the logits whose digests are in digests.json."""

import hashlib
import json
import shutil
from dataclasses import replace
from functools import cache
from pathlib import Path

import pytest
from catalogue import RUNNING, TINY_SHARE, path, share
from session import Session, Stopped
from tools.bench.llama.models import FORMATS
from tools.bench.llama.programs import LASTBIT, ROOT, build_variant

PINS = Path(__file__).with_name("digests.json")
SMOLLM2 = [f"smollm2-{x}" for x in FORMATS]
QUANTISED = [f"qwen3moe-moe.{x}" for x in FORMATS]
NAMES = [*SMOLLM2, *QUANTISED, *RUNNING]
IN_CI = ["smollm2-Q4_K_M", *QUANTISED, *TINY_SHARE]

KERNELS = {
    "best": {},
    "scalar": {"LASTBIT_BACKEND": "scalar"},
    "avx2": {"LASTBIT_TARGET": "avx2", "LASTBIT_EXTENSION": "none"},
    "avx512": {"LASTBIT_TARGET": "avx512", "LASTBIT_EXTENSION": "none"},
}
#: qemu's names of processors with plain NEON, with sdot, and with i8mm.
ARM = ["cortex-a72", "neoverse-n1", "max,sve=off"]


@cache
def weights_digest(name):
    """Of the file's end, since a converted model's header depends on what was downloaded."""
    return hashlib.sha256(path(name).read_bytes()[-(1 << 26) :]).hexdigest()[:16]


def prefill_and_decode(session, length):
    steps = 2 * session.open()
    session.feed(0, length - steps)
    session.feed(length - steps, length, step=1)


def check(name, engine, emulator=(), pin=False):
    with Session(engine, path(name), emulator) as session:
        seen = session.run(prefill_and_decode, 7 if name in SMOLLM2 else 19)
    hashes = " ".join(digest.partition("~")[0] for _, digest in seen)
    digests = [weights_digest(name), hashlib.sha256(hashes.encode()).hexdigest()[:16]]
    pins = json.loads(PINS.read_text())
    if pin and name not in pins:
        pins[name] = " ".join(digests)
        PINS.write_text(json.dumps(pins, indent=0, sort_keys=True) + "\n")
    weights, logits = pins[name].split()
    if weights != digests[0]:
        pytest.skip("other weights: test-llama-archs draws them with the C++ library at hand")
    assert digests[1] == logits


@pytest.mark.parametrize("name", share(NAMES, IN_CI))
@pytest.mark.parametrize("kernels", KERNELS)
def test_on_this_processor(kernels, name, pytestconfig):
    flag = {"avx2": "avx2", "avx512": "avx512vl"}.get(kernels)
    if flag and flag not in Path("/proc/cpuinfo").read_text().split():
        pytest.skip(f"this processor lacks {kernels}")
    check(name, LASTBIT.having(**KERNELS[kernels]), pin=pytestconfig.getoption("--pin"))


@pytest.mark.parametrize("name", ["smollm2-Q4_K_M", "qwen3moe-moe.Q4_K_M", "qwen35-dense"])
@pytest.mark.parametrize("place", ["MMAP=1", "ON_HOST=_exps|attn_q", "ON_HOST=."])
def test_with_weights_that_the_backend_cannot_pack(place, name):
    variable, value = place.split("=")
    check(name, LASTBIT.having(**{f"LLAMA_DIGESTS_{variable}": value}))


def test_the_kernels_are_chosen_by_these_variables():
    for variable in {name for variables in KERNELS.values() for name in variables}:
        with pytest.raises(Stopped, match=variable):
            check("llama-dense", LASTBIT.having(**{variable: "abacus"}))


@pytest.fixture(scope="module")
def arm():
    """Only the driver, llama.cpp's libraries and the backend."""
    if not shutil.which("aarch64-linux-gnu-g++") or not shutil.which("qemu-aarch64"):
        pytest.skip("needs Debian's g++-aarch64-linux-gnu and qemu-user")
    cross = f"--toolchain={ROOT}/cmake/toolchains/aarch64-linux.cmake"
    parts = [f"-DLASTBIT_{x}=OFF" for x in ("TOOLS", "BENCH", "TESTS", "ONNXRUNTIME")]
    backend = build_variant(
        ROOT, "aarch64-backend", "ggml-lastbit", cross, "-DLASTBIT_SIMD_TARGETS=neon", *parts
    )
    programs = build_variant(ROOT / "tools/llama", "aarch64", "llama-digests", cross)
    engine = LASTBIT.having(GGML_BACKEND_PATH=str(backend / "libggml-lastbit.so"))
    return replace(engine, folder=programs)


@pytest.mark.whole
@pytest.mark.parametrize(
    "processor, name",
    [(x, name) for x in ARM for name in (NAMES if x == ARM[1] else QUANTISED)],
)
def test_on_arm(arm, processor, name):
    check(name, arm, ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", "-cpu", processor])
