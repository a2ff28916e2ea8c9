import warnings

import anndata
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

from gpuami import AMISelector, AMITreeClassifier, rank_features, score_features
from gpuami.scoring.ranking import InflationWarning
from tests.tables import random_table

Y = np.arange(240) % 3
NOISE = np.random.default_rng(0).standard_normal((240, 5))


def rank(X, y, **options):
    return rank_features(X, y, device="numpy", **options)


def test_the_frame_has_names_scores_and_directions():
    y = np.where(Y == 0, "well", "ill")
    X = pd.DataFrame({"noise": NOISE[:, 0], "down": NOISE[:, 1] - (Y == 0), "up": NOISE[:, 2] + 3 * (Y == 0)})
    X = X.assign(flag=X.down > -1, word=np.where(X.up > 2.5, "b", "a"), flat=1)
    found = rank(X, y)
    assert list(found) == ["feature", "score", "p_value", "q_value", "direction", "n", "auc"]
    assert found.p_value.is_monotonic_increasing and found.feature.tolist()[::5] == ["up", "flat"]
    found = found.set_index("feature").loc[list(X)]
    assert found.score.tolist() == score_features(X, y).tolist()
    assert found.direction.tolist()[1:] == [-1, 1, -1, 0, 0]
    assert rank(X.iloc[:, :3].to_numpy(), y).feature.tolist() == [2, 1, 0]
    assert not rank(X, Y).direction.any()


def test_markers_are_each_class_against_the_rest_with_the_raised_first():
    X, y = NOISE + np.c_[Y == 0, -4 * (Y == 0), 2 * (Y == 2), 0 * Y, 0 * Y], np.array(["a", "b", "c"])[Y]
    found = rank(X, y, per_class=True, strata=np.arange(240) // 100)
    assert found.groupby("class").feature.first().to_dict() == {"a": 0, "b": 1, "c": 2}
    for label, part in found.groupby("class"):
        assert (part.direction > 0).is_monotonic_decreasing
        alone = rank(X, y == label, strata=np.arange(240) // 100).set_index("feature")
        pd.testing.assert_frame_equal(
            part.drop(columns=["class", "share_in", "share_out"]).set_index("feature"),
            alone.loc[part.feature],
        )


def test_a_quantity_is_used_by_its_order_alone():
    y = NOISE[:, 0] - 2 * NOISE[:, 3]
    found = rank(NOISE, y)
    assert found[["feature", "direction"]][:2].to_numpy().tolist() == [[3, -1], [0, 1]]
    pd.testing.assert_frame_equal(rank(NOISE, np.exp(y)), found)
    pd.testing.assert_frame_equal(rank(NOISE, y.argsort().argsort().astype(float)), found)
    assert found.sort_values("feature").score.tolist() == score_features(NOISE, y).tolist()
    assert rank(NOISE, Y.astype(float)).equals(rank(NOISE, Y))
    with pytest.raises(ValueError, match="continuous"):
        AMITreeClassifier().fit(NOISE, y)


@pytest.mark.parametrize(
    "options",
    [{"per_class": True}, {"test": "any", "missing": "value"}, {"sample_weight": np.arange(200) % 7}],
)
def test_the_result_is_the_same_on_every_device_and_for_every_form(device, options):
    X, y = random_table(5, n=200, d=24, most_values=60)
    X[X > 40] = 0
    y = y + X[:, 5].argsort() / 99 if "test" in options else y
    options = options | {"strata": np.arange(200) % 2, "categorical_features": [1, 2, 3]}
    expected = rank(X, y, n_jobs=1, **options)
    for form, how in (X, {"n_jobs": 3}), (X, {"memory_limit": "400KB"}), (sparse.csr_array(X), {}):
        assert rank_features(form, y, device=device, **how, **options).equals(expected)


def test_several_columns_of_strata_are_crossed():
    sides = pd.DataFrame({"site": np.array(["a", "b"])[np.arange(240) % 2], "batch": np.arange(240) // 100})
    expected = rank(NOISE, Y, strata=sides.site + sides.batch.astype(str))
    assert not expected.equals(rank(NOISE, Y, strata=sides.site))
    forms = sides, pl.DataFrame(sides), sides.to_numpy(), sides.to_numpy().tolist(), [sides.site, sides.batch]
    for strata in forms:
        assert rank(NOISE, Y, strata=strata).equals(expected)
    cells = anndata.AnnData(NOISE, obs=sides.rename(index=str))
    assert rank(cells, Y, strata=["site", "batch"]).p_value.equals(expected.p_value)


@pytest.mark.parametrize("n_shops", [255, 256, 300])
@pytest.mark.filterwarnings("error")
def test_columns_of_many_categories_are_tested_as_they_are_alone(device, n_shops):
    row = np.arange(1200)
    X = np.c_[row % n_shops, row % 41, row % 400, row % 40].astype(float)
    X[::7, 1:3], y = np.nan, (row % 40 < 20) ^ (row % 9 == 0)
    found = rank_features(X, y, categorical_features="all", device=device).sort_values("feature")
    alone = [rank(X[:, [j]], y, categorical_features="all").iloc[0] for j in range(4)]
    assert found[["score", "p_value", "n"]].to_numpy().tolist() == [[a.score, a.p_value, a.n] for a in alone]


def genotypes_of_two_ancestries():
    rng, ancestry = np.random.default_rng(0), np.arange(300) % 2
    X = rng.binomial(2, rng.uniform(0.1, 0.5, (2, 1200))[ancestry])
    y = rng.random(300) < 0.2 + 0.6 * ancestry
    X[:, 7] = rng.binomial(2, 0.5 - 0.4 * ancestry + 0.3 * y)  # the two effects cancel
    return X, y, ancestry


def test_only_differences_within_strata_count_and_their_lack_is_noticed():
    X, y, ancestry = genotypes_of_two_ancestries()
    with pytest.warns(InflationWarning, match="ancestry"):
        mixed = rank(X, y)
    assert (mixed.q_value < 0.05).sum() > 100 and 7 not in mixed.feature[:100].tolist()
    with warnings.catch_warnings(action="error"):
        found = rank(X, y, strata=np.array(["east", "west"])[ancestry])
        rank(X, np.arange(300) < 150)
        rank(X + 0.5, y)
    assert found[found.q_value < 0.05][["feature", "direction"]].to_numpy().tolist() == [[7, 1]]
    for k in None, 1:
        assert AMISelector(k, device="numpy").fit(X, y, strata=ancestry).order_.tolist() == [7]


@pytest.mark.filterwarnings("error")
def test_rare_variants_are_not_taken_for_inflation():
    X = np.random.default_rng(0).binomial(2, 0.003, (300, 3000))
    assert rank(X, np.arange(300) % 2).q_value.min() > 0.05


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        (Y, {"strata": Y}, "constant within each of the 3 strata"),
        (Y, {"strata": Y[1:]}, "strata has 239 values"),
        (Y, {"strata": np.where(Y, 1, np.nan)}, "strata has a missing"),
        (Y, {"test": "spread"}, "test must be"),
        (Y, {"missing": "drop"}, "missing must be"),
        (NOISE[:, 0], {"per_class": True}, "the target is a quantity"),
        (np.r_[np.inf, NOISE[1:, 0]], {}, "infinite in row 0"),
        (NOISE[1:, 0], {}, "inconsistent numbers of samples"),
    ],
)
def test_bad_input_is_named(y, options, message):
    with pytest.raises(ValueError, match=message):
        rank(NOISE, y, **options)
