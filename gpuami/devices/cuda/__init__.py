"""The rules compiled by `cupyx.jit`, on an NVIDIA GPU. This module itself does not import CuPy."""
