"""Compiling kernels. Every use of CuPy's private parts is here."""
