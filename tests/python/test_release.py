"""Every call that a released package took is still taken, and means the same."""

import json
import runpy

import pytest

from support import ROOT

interface = runpy.run_path(ROOT / "tests/release/interface.py")


def is_compatible(released, current, by_keyword_only=False):
    def plain(parameter):
        return parameter.lstrip("*")

    positional = [parameter for parameter in released if parameter[0] != "*"]
    # A parameter may gain a default, and a new one must have one.
    kept = {plain(p) for p in current} | {plain(p).partition("=")[0] for p in current}
    in_order = [p.partition("=")[0] for p in current[: len(positional)]]
    return (
        (by_keyword_only or in_order == [p.partition("=")[0] for p in positional])
        and {plain(p) for p in released} <= kept
        and all("=" in p or plain(p) in map(plain, released) for p in current)
    )


@pytest.mark.parametrize("release", interface["releases"](), ids=lambda path: path.name)
def test_released_signatures_still_hold(release):
    current = interface["package"]()
    released = json.loads((release / "python.json").read_text())
    assert sorted(set(released) - set(current)) == []
    # The fla stand-in tells two positional orders apart, which test_scan_stand_ins.py covers.
    changed = {
        name: current[name]
        for name, parameters in released.items()
        if not is_compatible(parameters, current[name], ".fla." in name)
    }
    assert changed == {}


@pytest.mark.parametrize(
    "current", [["x"], ["y=1", "x"], ["x", "y=2"], ["x", "*y=1"], ["x", "y=1", "z"]]
)
def test_a_break_is_noticed(current):
    assert is_compatible(["x", "y=1"], ["x=0", "y=1", "*z=2"])
    assert not is_compatible(["x", "y=1"], current)
