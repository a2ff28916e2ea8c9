"""The rules compiled by Numba, on threads. This module itself does not import Numba."""
