"""Every use of Numba's private parts: binding the rules to it, and the operations that it lacks."""
