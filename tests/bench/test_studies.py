from pathlib import Path

import numpy as np
from sklearn.metrics import adjusted_mutual_info_score, mutual_info_score

from bench.clock import markdown
from bench.studies import WEATHER, bias_study, weather_scores
from gpuami.api.predict import predict
from gpuami.api.training import train
from gpuami.exports.text import to_text

X, y = WEATHER.iloc[:, :-1], WEATHER["comfortable"]
PAGE = (Path(__file__).parents[2] / "docs/paper.md").read_text(encoding="utf-8")


def test_weather_scores_are_scikit_learns_and_the_pages():
    table = weather_scores()
    for name, _, gain, ami in zip(*table.columns, strict=True):
        assert gain == f"{mutual_info_score(y, X[name]):z.3f}"
        assert ami == f"{adjusted_mutual_info_score(y, X[name], average_method='max'):z.3f}"
    assert markdown(table) in PAGE


def test_id3_splits_on_clothing_and_aid3_finds_the_rule():
    id3, aid3 = (train(X, y, algorithm, categorical_features="all") for algorithm in ("id3", "aid3"))
    assert [(X.columns[m.tree.column[0]], m.tree.n_leaves) for m in (id3, aid3)] == [
        ("clothing", 9),
        ("temperature", 4),
    ]
    assert to_text(aid3) in PAGE
    days = X[["clothing"]].merge(X.drop(columns="clothing"), how="cross")
    rule = (days["temperature"] == "mild") | ((days["temperature"] == "hot") & (days["wind"] == "windy"))
    assert (predict(aid3, days) == np.where(rule, "yes", "no")).all()


def test_gain_always_picks_the_noise_of_most_values_and_ami_does_not():
    shares = {row[0]: list(map(float, row[1:])) for row in zip(*bias_study(25).columns, strict=True)}
    assert shares["Gain (ID3)"] == [0, 0, 0, 0, 100, 0]
    assert shares["AMI (AID3)"][4] <= 60
    assert shares["Default tree"][5] >= 60
    assert {sum(row) for row in shares.values()} == {100}
