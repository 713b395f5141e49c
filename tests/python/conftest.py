import os

import pytest
import torch

import lastbit


def pytest_configure(config):
    config.addinivalue_line("markers", "cuda: runs on a GPU")


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") is None:
        return
    if not torch.cuda.is_available() or "cuda" not in lastbit.backends():
        (pytest.fail if os.environ.get("LASTBIT_REQUIRE_CUDA") else pytest.skip)(
            "needs a GPU and a build with LASTBIT_CUDA=ON"
        )


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request):
    return request.param


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
    torch.backends.cudnn.allow_tf32 = False
