"""Tests of the backend inside llama.cpp. `tools/dev llama-test` builds what they need."""


def pytest_addoption(parser):
    parser.addoption("--whole", action="store_true", help="run every test, and not only CI's share")
    parser.addoption("--pin", action="store_true", help="add the missing digests to digests.json")


def pytest_configure(config):
    config.addinivalue_line("markers", "whole: runs only with --whole")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--whole"):
        config.hook.pytest_deselected(items=[x for x in items if x.get_closest_marker("whole")])
        items[:] = [x for x in items if not x.get_closest_marker("whole")]
