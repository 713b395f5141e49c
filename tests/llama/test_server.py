"""llama-server gives a greedy request the same text and probabilities, however busy it is."""

import contextlib
import http.client
import json
import re
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from catalogue import path
from tools.bench.llama.programs import LASTBIT, STOCK

STORY = "Once upon a time, in a village at the edge of a dark forest, there lived a"
OTHERS = [f"{'Count the sheep. ' * n}Here is a list of {n + 3} rivers:" for n in range(7)]


def ask(port, route, body=None):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=600)) as server:
        server.request("POST" if body else "GET", route, body and json.dumps(body))
        response = server.getresponse()
        text = response.read().decode()
    if response.status != 200:
        raise ConnectionError(text)
    return text


def complete(port, prompt, cache=False, tokens=24):
    request = dict(prompt=prompt, n_predict=tokens, cache_prompt=cache, ignore_eos=True)
    return json.loads(ask(port, "/completion", request | dict(temperature=0, n_probs=8)))


def outcome(answer):
    assert len(answer["completion_probabilities"]) == 24
    return answer["content"], answer["completion_probabilities"]


@contextlib.contextmanager
def serving(engine, folder, *flags, model=None):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    flags = ("--host", "127.0.0.1", "--port", port, "--metrics", "-np", 8, "-c", 2048, *flags)
    command = engine.command("llama-server", "-m", model or path("smollm2-Q4_K_M"), "-t", 1, *flags)
    log = folder / "server.log"
    with log.open("w") as file:
        server = subprocess.Popen(command, env=engine.environment(), stdout=file, stderr=file)
    try:
        while True:
            assert server.poll() is None, log.read_text()
            with contextlib.suppress(ConnectionError):
                ask(port, "/health")
                break
            time.sleep(0.1)
        yield port
    finally:
        server.terminate()
        server.wait()


def alone_and_among_seven(port):
    alone = complete(port, STORY)
    with ThreadPoolExecutor(8) as pool:
        others = [pool.submit(complete, port, prompt, tokens=40) for prompt in OTHERS]
        crowded = pool.submit(complete, port, STORY).result()
        assert all(other.result()["content"] for other in others)
    (busy,) = re.findall(r"^llamacpp:n_busy_slots_per_decode (\S+)", ask(port, "/metrics"), re.M)
    assert float(busy) > 3, "the requests did not overlap"
    return outcome(alone), outcome(crowded)


@pytest.mark.parametrize("layout", ["--kv-unified", "--no-kv-unified"])
def test_a_request_is_the_same_alone_among_others_and_from_the_cache(layout, tmp_path):
    with serving(LASTBIT, tmp_path, layout) as port:
        alone, crowded = alone_and_among_seven(port)
        assert crowded == alone
        complete(port, STORY + " cat who", cache=True)
        cached = complete(port, STORY, cache=True)
        assert cached["timings"]["cache_n"] > 10
        assert outcome(cached) == alone


def test_stock_fails_that_test(tmp_path):
    with serving(STOCK, tmp_path, "--kv-unified") as port:
        alone, crowded = alone_and_among_seven(port)
    assert crowded != alone
