"""The released name of the command `python -m python.bench.peers`."""

import runpy

runpy.run_module("python.bench.peers", run_name="__main__", alter_sys=True)
