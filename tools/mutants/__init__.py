"""Counts how many right Triton kernels pass the verdict, and how many of their mutants fail."""
