"""A text's logits do not depend on how llama.cpp is asked to compute them."""

import pytest
from catalogue import RUNNING, TINY, TINY_SHARE, path, share
from schedules import LONG, SHORT, at_once, differences, out_of_order
from session import CACHES, Session
from tools.bench.llama.models import FORMATS
from tools.bench.llama.programs import LASTBIT, STOCK

SHORT_TEXT = 40


def all_differences(name, long=True, **settings):
    with Session(LASTBIT, path(name), **settings) as session:
        found = differences(session, SHORT, SHORT_TEXT)
        # A window's ring must wrap, but a table of learned positions may end at 256.
        length = 330 if session.window else 250
        return found | (differences(session, LONG, length) if long and session.open() else {})


@pytest.mark.parametrize("format_name", share(FORMATS, ["Q4_K_M", "bf16"]))
def test_smollm2(format_name):
    assert all_differences(f"smollm2-{format_name}", long=format_name == "Q4_K_M") == {}


@pytest.mark.parametrize("name", share(RUNNING, TINY_SHARE))
def test_tiny_model(name):
    assert all_differences(name) == {}


def test_at_least_120_tiny_models_run():
    assert len(TINY) == 150 and len(RUNNING) >= 120


# SmolLM2's width leaves few of its matrices in the formats with blocks of 256.
@pytest.mark.parametrize("format_name", FORMATS)
def test_experts_in_one_format(format_name):
    assert all_differences(f"qwen3moe-moe.{format_name}", long=False) == {}


@pytest.mark.parametrize("cache", [x for x in CACHES if x != "f16"])
@pytest.mark.parametrize("name", share(["gpt-oss-moe", "smollm2-Q8_0"], ["gpt-oss-moe"]))
def test_other_caches(name, cache):
    long = name in TINY
    assert all_differences(name, long, cache=CACHES[cache]) == {}


@pytest.mark.parametrize("name", share([*TINY_SHARE, "smollm2-Q8_0"], TINY_SHARE[:6]))
def test_without_flash_attention(name):
    assert all_differences(name, long=name in TINY, flash=0) == {}


@pytest.mark.parametrize("name", ["llama-dense", "gemma2-dense", "qwen35-dense"])
def test_a_saved_state_serves_another_process(name):
    with Session(LASTBIT, path(name)) as first, Session(LASTBIT, path(name)) as second:
        expected = first.run(at_once, 330)[320:]
        out_of_order(first, 320, ring=1, ubatch=33)
        first.ask("save-file", 1, first.file)
        second.open(slots=3, unified=1, ring=1, ubatch=33)
        second.ask("load-file", 2, first.file)
        second.feed(320, 330, slot=2, step=3)
        assert second.seen == expected


def test_the_windows_are_passed():
    with Session(LASTBIT, path("gemma2-dense")) as session:
        assert 0 < session.window < SHORT_TEXT


def test_a_shifted_text_is_the_same_in_any_layout():
    """Dropping tokens rotates the cached keys, so only shifted runs compare with each other."""

    def shifted(session, length, slot=0, **settings):
        session.open(**settings)
        if slot:
            session.feed(0, 9, text=1)
        session.feed(0, length, slot, step=11 if slot else None)
        session.ask("remove", 0 if slot else 1, -1)
        assert session.succeeds("shift", slot, 4, 14)
        session.seen.clear()
        session.feed(length - 10, length, slot, step=1 if slot else None)

    with Session(LASTBIT, path("llama-dense"), slots=2) as session:
        alone = session.run(shifted, SHORT_TEXT)
        for unified in (0, 1):
            crowded = lambda *given, x=unified: shifted(*given, slot=1, unified=x)  # noqa: E731
            assert session.run(crowded, SHORT_TEXT) == alone


def test_stock_fails_these_tests():
    schedules = {name: SHORT[name] for name in ("decoding", "neighbours, unified", "holes")}
    with Session(STOCK, path("smollm2-Q4_K_M")) as session:
        assert differences(session, schedules, 24)
