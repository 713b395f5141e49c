"""The inside of `lastbit.reproducible` and `lastbit.as_gpu`.

`modes` catches the calls, and `table` says what becomes of each. A replacement is made of lastbit's
kernels and of PyTorch operations that are exact, so that one text serves the CPU and CUDA. It owes
only the values: `rehearsal` gets errors and strides from PyTorch itself.
"""
