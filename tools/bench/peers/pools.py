"""Lets thread pools take turns. An idle pool spins for a while, on the cores of the next one."""

import threading
import time
from contextlib import suppress
from pathlib import Path

import torch

#: lastbit, PyTorch and ggml share one pool. Each session of ONNX Runtime has its own.
OPENMP = "OpenMP"
MOST_SPIN_SECONDS = 2


def _others_are_running() -> bool:
    for task in Path("/proc/self/task").iterdir():
        with suppress(FileNotFoundError, ProcessLookupError):  # The thread has ended.
            state = (task / "stat").read_text().rpartition(")")[2].split()[0]
            if state == "R" and int(task.name) != threading.get_native_id():
                return True
    return False


def _seconds_of_others() -> float:
    return time.process_time() - time.thread_time()


def wait_until_all_sleep() -> None:
    limit = _seconds_of_others() + MOST_SPIN_SECONDS
    while _others_are_running():
        if _seconds_of_others() > limit:
            raise RuntimeError("an idle thread keeps spinning; unset OMP_WAIT_POLICY")


class Cores:
    def __init__(self) -> None:
        self.pool: object = OPENMP

    def give_to(self, pool: object) -> None:
        if pool is self.pool:
            return
        wait_until_all_sleep()
        self.pool = pool
        if pool is OPENMP:
            torch.ones(1 << 17)  # Wakes it, as its contenders find it in rows with one pool.
