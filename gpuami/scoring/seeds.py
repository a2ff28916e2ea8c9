"""Seeds. Random choices are made on the host, so they are the same on every device."""

from numbers import Integral
from typing import Any

import numpy as np


def draw_seed(random_state: Any) -> int:
    """A seed from what scikit-learn accepts as `random_state`, or from a NumPy `Generator`."""
    if isinstance(random_state, Integral) and 0 <= int(random_state) < 2**63:
        return int(random_state)
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**31))
    if random_state is None or isinstance(random_state, np.random.RandomState):
        return int((random_state or np.random).randint(2**31 - 1))
    raise ValueError(
        f"random_state must be None, a whole number from 0 up or a generator, not {random_state!r}"
    )
