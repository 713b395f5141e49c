"""File names, limits and failing outputs."""

import gzip
import os
import resource
import subprocess
import zipfile
from pathlib import Path

import numpy as np
import pytest
from command_line import CASE, RECORDED, generate, lastbit, load, needs_npz, refusal, save, words


@needs_npz
def test_a_suffix_names_the_format_in_any_letter_case():
    os.mkdir("cases")
    assert lastbit("gen swiglu --dtype f32 -o cases/X.NPZ").stderr == ""
    assert "in.x" in np.load("cases/X.NPZ")
    assert "1 passed" in lastbit("check cases").stdout
    lastbit("run cases/X.NPZ -o Y.Npy")
    assert np.array_equal(np.load("Y.Npy"), np.load("cases/X.NPZ")["out.y"])
    lastbit("export cases/X.NPZ -o X.H")
    with open("X.H") as header:
        assert "#include" in header.read()


@pytest.mark.parametrize("command", ["gen swiglu", f"run {CASE}", f"export {CASE}"])
def test_another_suffix_gets_a_warning_that_names_the_format(command):
    generate("swiglu")
    assert "x.pt is written as safetensors" in lastbit(f"{command} -o x.pt").stderr
    assert "out.y" in load("x.pt")[0]


@pytest.mark.parametrize("command", ["check", "check --quiet", f"compare {CASE}"])
def test_a_pass_that_needed_a_tolerance_says_which(command):
    tensors = generate("swiglu --dtype f32")
    metadata = load(CASE)[1] | {"inexact": '["y"]', "tolerance": "1e30"}
    save("loose.safetensors", tensors | {"out.y": tensors["out.y"] + 1}, metadata)
    result = lastbit(f"{command} loose.safetensors")
    output = result.stderr if "quiet" in command else result.stdout
    assert "y: 1600 of 1600 values differ" in output and "tolerance 1e+30" in output


@needs_npz
@pytest.mark.parametrize("key", ["x", "layer:0:x"])
def test_a_key_is_read_whatever_else_the_file_holds(key):
    x = np.ones((2, 4), np.float32)
    others = {"deep": np.ones((1,) * 7, np.float32), "rows": np.zeros(2, "f4,i4")}
    np.savez("a:b.npz", **{key: x}, **others)
    with zipfile.ZipFile("a:b.npz", "a") as archive:
        archive.writestr("notes.txt", "no array", zipfile.ZIP_BZIP2)
    save("a.safetensors", {key: x, "deep": others["deep"]})
    np.save("x.npy", x)
    for path in ("a:b.npz", "a.safetensors"):
        lastbit(f"compare {path}:{key} x.npy")
        lastbit(f"run --op swiglu --in x={path}{'' if key == 'x' else ':' + key} -o y.npy")
        assert "at most 6 axes" in refusal(f"compare {path}:deep x.npy")


def test_gen_has_the_flag_that_it_advises():
    command = f"gen silu_pad_frames --front 100 -o {CASE}"
    assert "raise it with --max-bytes" in refusal(f"{command} --max-bytes 1000")
    lastbit(f"{command} --max-bytes 1000000")


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
@pytest.mark.parametrize("command", [f"check {RECORDED}", "--help"])
def test_a_failing_standard_output_is_reported_once(command):
    with open("/dev/full", "w") as full:
        result = subprocess.run(words(command), stdout=full, stderr=subprocess.PIPE, text=True)
    assert (result.returncode, result.stderr) == (2, "lastbit: cannot write to standard output\n")


def test_threads_that_cannot_start_are_no_mismatch():
    def limit():
        resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))

    generate("swiglu --shape R=8192,D=64")
    command = f"check {CASE} --threads 4096"
    lastbit(command, preexec_fn=limit, env=os.environ | {"OMP_NUM_THREADS": "2"})
    variables = os.environ | {"OMP_NUM_THREADS": "4096", "OMP_STACKSIZE": "8M"}
    assert "could not start its threads" in refusal(command, preexec_fn=limit, env=variables)


def test_a_folder_skips_no_case_in_silence():
    tensors = generate("swiglu --dtype f32")
    Path("Résultats").mkdir()
    save("Résultats/a.safetensors", tensors, load(CASE)[1])
    save("Résultats/b.st", tensors | {"out.y": tensors["out.y"] + 1}, load(CASE)[1])
    Path("Résultats/notes.txt").write_text("Nothing to check.")
    result = lastbit("check --brief Résultats", status=1, encoding="utf-8")
    assert "FAIL  Résultats/b.st" in result.stdout and "1 passed, 1 failed" in result.stdout
    assert "left out 1 file of another kind: notes.txt" in result.stderr


@pytest.mark.parametrize(
    ("contents", "kind"),
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n", "git lfs pull"),
        (b"1.5,2.5,3.5\n4,5,6\n", "got CSV text"),
        (b'{"y": [1, 2, 3]}', "got JSON text"),
        (gzip.compress(b"anything"), "got a gzip archive"),
    ],
    ids=["lfs", "csv", "json", "gzip"],
)
def test_a_file_of_another_kind_is_named(contents, kind):
    Path(CASE).write_bytes(contents)
    assert kind in lastbit(f"check {CASE}", status=2).stderr


def test_a_raw_dump_in_the_other_16_bit_float_is_recognised():
    generate("swiglu --dtype bf16")["out.y"].astype("f2").tofile("y.bin")
    result = lastbit(f"check {CASE} --out y=y.bin --brief", status=1)
    assert "these bits look like f16, not bf16" in result.stdout


def test_the_recorded_cases_pass_without_a_note():
    assert lastbit("check --quiet", RECORDED).stderr == ""
