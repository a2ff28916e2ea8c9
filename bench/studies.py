"""Two small studies of the preference for columns with many values."""

from typing import Any

import numpy as np
import pandas as pd

from gpuami.api.scoring import score_features
from gpuami.api.training import train
from gpuami.cli.tables import Listing
from gpuami.rules.common import LEAF

NOISE_VALUES = (2, 4, 10, 20, 100)
NOISE_ROWS = 500
# Pruning is off where the question is which column a rule likes best.
CHOOSERS: dict[str, tuple[str, dict[str, Any]]] = {
    "Gain (ID3)": ("id3", {}),
    "Gain ratio": ("id3", {"criterion": "gain_ratio"}),
    "C4.5's rule": ("c45", {"prune": False}),
    "Gini, two-way (CART)": ("cart", {}),
    "AMI (AID3)": ("aid3", {}),
    "Default tree, unpruned": ("ami", {"prune": False}),
    "Default tree": ("ami", {}),
}

# Invented for this project. A day is comfortable if it is mild, or hot with a wind. The clothing
# index only follows the temperature, and humidity plays no part.
WEATHER = pd.DataFrame(
    [
        (1, "hot", "humid", "calm", "no"),
        (1, "hot", "dry", "calm", "no"),
        (2, "hot", "humid", "windy", "yes"),
        (3, "hot", "dry", "calm", "no"),
        (3, "mild", "humid", "calm", "yes"),
        (4, "mild", "dry", "windy", "yes"),
        (5, "mild", "dry", "calm", "yes"),
        (5, "mild", "humid", "windy", "yes"),
        (6, "mild", "dry", "calm", "yes"),
        (7, "cold", "humid", "windy", "no"),
        (8, "cold", "dry", "windy", "no"),
        (8, "cold", "humid", "calm", "no"),
    ],
    columns=["clothing", "temperature", "humidity", "wind", "comfortable"],
)


def bias_study(runs: int, seed: int = 0) -> Listing:
    """How often each rule puts each of five columns at the root, when all are unrelated to the class."""
    rng = np.random.default_rng(seed)
    picks = np.zeros((len(CHOOSERS), len(NOISE_VALUES) + 1))
    for _ in range(runs):
        order = rng.permutation(len(NOISE_VALUES))  # so that ties, which go by position, favour none
        X = rng.integers(np.take(NOISE_VALUES, order), size=(NOISE_ROWS, len(order)))
        y = rng.integers(2, size=NOISE_ROWS)
        for counts, (algorithm, settings) in zip(picks, CHOOSERS.values(), strict=True):
            root = train(X, y, algorithm, categorical_features="all", max_depth=1, **settings).tree.column[0]
            counts[-1 if root == LEAF else order[root]] += 1
    return Listing.of_rows(
        ["Rule", *(f"{values} values" for values in NOISE_VALUES), "No split"],
        [[name, *(f"{100 * n / runs:.1f}" for n in row)] for name, row in zip(CHOOSERS, picks, strict=True)],
        "The noise column at the root, in percent of runs",
        n_labels=1,
    )


def weather_scores() -> Listing:
    X, y = WEATHER.iloc[:, :-1], WEATHER.iloc[:, -1]
    gain, ami = (
        score_features(X, y, criterion=criterion, average_method="max", categorical_features="all")
        for criterion in ("gain", "ami")
    )
    return Listing.of_rows(
        ["Column", "Values", "Gain, in nats", "AMI"],
        [[name, str(X[name].nunique()), f"{gain[j]:z.3f}", f"{ami[j]:z.3f}"] for j, name in enumerate(X)],
        "Scores at the root of the weather example",
        n_labels=1,
    )
