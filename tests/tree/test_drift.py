import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.inspection import partial_dependence, permutation_importance

import gpuami
from gpuami import DriftWarning
from gpuami.api import predict
from gpuami.tree.drift import Drift, Tally
from tests.tree.saved import cases

pytestmark = pytest.mark.filterwarnings("error::gpuami.DriftWarning")

KINDS = [
    gpuami.AMITreeClassifier(device="numpy"),
    gpuami.AID3Classifier(device="numpy"),
    gpuami.C45Classifier(device="numpy"),
    gpuami.CARTClassifier(device="numpy"),
    gpuami.AMIForestClassifier(5, 0, device="numpy"),
]
every_kind = pytest.mark.parametrize("model", KINDS, ids=lambda model: model.algorithm)


def customers(n, seed, gaps=0.0):
    """`churn` follows `plan`, `zone` and `age`, with noise. `who` is new in every row."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "plan": rng.choice(["monthly", "yearly", "trial"], n),
            "zone": pd.Categorical(rng.integers(1, 5, n)),
            "age": np.where(rng.random(n) < gaps, np.nan, rng.uniform(18, 80, n)),
            "town": [f"t{k}" for k in rng.zipf(1.5, n)],
            "who": [f"c{seed}-{i}" for i in range(n)],
        }
    )
    return X, (X.plan == "monthly") ^ (X.age < 35) ^ (X.zone == 4) ^ (rng.random(n) < 0.05)


@every_kind
@pytest.mark.parametrize(("n", "gaps"), [(60, 0), (600, 0.3)])
def test_rows_like_those_of_training_are_no_drift(model, n, gaps):
    model.fit(*customers(n, 0, gaps))
    for seed, size in enumerate((30, 300, 6000), 1):
        assert len(model.predict(customers(size, seed, gaps)[0])) == size


@every_kind
@pytest.mark.parametrize("gaps", [0, 0.004])
def test_each_kind_of_drift_names_its_column(model, gaps):
    X, y = customers(900, 0, gaps)
    model.fit(X[["plan", "zone", "age"]], y)
    new = customers(500, 1, gaps)[0]
    for cause, changed in (
        ("'plan' has values", new.replace({"monthly": "by the month"})),
        ("'plan' is missing", new.assign(plan=None)),
        ("'zone' has values", new.assign(zone=new.zone.astype(int) + 10)),
        ("'age' is missing", new.assign(age=new.age.mask(new.index % 4 > 0))),
    ):
        with pytest.warns(DriftWarning, match=cause) as caught:
            model.predict_proba(changed)
        assert caught[0].filename == __file__


@pytest.mark.parametrize(("changed", "rows", "warns"), [(8, 8, 0), (40, 1000, 0), (60, 1000, 1), (20, 40, 1)])
def test_it_takes_over_a_twentieth_of_the_rows_and_more_than_a_handful(changed, rows, warns):
    model = KINDS[0].fit(pd.DataFrame({"plan": ["a", "b"] * 200}), [0, 1] * 200)
    with warnings.catch_warnings(record=True, action="always") as caught:
        model.predict(pd.DataFrame({"plan": ["c"] * changed + ["a"] * (rows - changed)}))
    assert len(caught) == warns


def test_few_rows_of_each_category_do_not_make_an_identifier():
    model = KINDS[0].fit(pd.DataFrame({"shop": list("abcdefghij") * 4}), [0, 1] * 20)
    with pytest.warns(DriftWarning, match="'shop'"):
        model.predict(pd.DataFrame({"shop": list("klmnopqrst") * 20}))


def test_a_tested_identifier_is_no_drift():
    model = KINDS[1].fit(pd.DataFrame({"who": [f"c{i // 2}" for i in range(200)]}), np.arange(200) // 2 % 2)
    assert model.explain(pd.DataFrame({"who": ["new"] * 99})) == [["stopped: who has an unseen value"]] * 99


@pytest.mark.parametrize("container", [np.asarray, sp.csr_array, sp.csc_array])
def test_matrices_on_every_device(container, device):
    X = np.zeros((400, 40))
    X[::2, 30] = 1
    model = gpuami.AMITreeClassifier(device=device).fit(container(X), X[:, 30])
    X[:300, 30] = np.nan
    with pytest.warns(DriftWarning, match="'x30' is missing in 75% of 400 rows"):
        model.predict(container(X))


def test_a_tally_counts_the_rows_that_explain_says_stopped(tmp_path):
    X, y = customers(900, 0)
    KINDS[0].fit(X[["plan", "zone", "age"]], y).save(tmp_path / "m")
    model, new, tally = gpuami.load(tmp_path / "m"), customers(400, 1, 0.2)[0], Tally()
    new.loc[:49, "plan"] = "family"
    predict.predict(model.model_, new, drift=tally)
    with warnings.catch_warnings(action="ignore"):
        ends = pd.Series([tests[-1] for tests in model.explain(new)]).value_counts()
    assert Drift(model.model_, tally).stopped()[1] == {
        "plan": {"missing": 0, "unseen": ends["stopped: plan has an unseen value"]},
        "age": {"missing": ends["stopped: age is missing"], "unseen": 0},
    }


def tree(X, y, **settings):
    return gpuami.AMITreeClassifier(device="numpy", **settings).fit(X, y)


@pytest.mark.parametrize("spell", [int, "shop{}".format])
def test_among_many_values_only_a_column_of_almost_all_new_ones_is_broken(spell):
    def shops(first, n_shops):
        return pd.DataFrame({"shop": list(map(spell, first + np.arange(2000) % n_shops))})

    model = tree(shops(0, 40), np.arange(2000) % 2, categorical_features="all")
    model.predict(shops(30, 40))
    assert model.drift(shops(30, 40)).unseen[0] == 0.75
    with pytest.warns(DriftWarning, match="'shop' has values that training never saw in 100%"):
        model.predict(shops(40, 40))
    identified = gpuami.CARTClassifier(categorical_features="all").fit(shops(0, 500), np.arange(2000) % 2)
    identified.predict(shops(500, 500))
    assert identified.drift(shops(500, 500)).unseen[0] == 1


@pytest.mark.parametrize("spell", [int, "town{}".format])
def test_a_segment_is_no_drift_though_no_branch_has_its_values(spell):
    """Only the towns at home are tested, and only people at home have a `rate`."""
    town = np.arange(3000) % 9
    X = pd.DataFrame({"home": town < 6, "town": list(map(spell, town))})
    X["rate"] = np.where(X.home, np.arange(3000) % 100, np.nan)
    y = np.where(X.home, (town % 2 == 0) & (X.rate > 20), 2)
    model = tree(X, y, categorical_features=["town"])
    assert (model.predict(X[~X.home]) == 2).all()
    report = model.drift(X[~X.home]).set_index("feature")
    assert (report.unseen.town, report.missing.rate) == (0, 1) and report.psi.town > 1
    assert model.model_.baseline.n_others.sum() == 3
    with pytest.warns(DriftWarning, match="'town' has values"):
        model.predict(X.assign(town=list(map(spell, town + 10))))


def test_a_segment_of_one_rare_value_is_no_drift():
    X = pd.DataFrame(
        {"home": np.arange(4000) % 4 > 0, "grade": np.array(list("AB"))[np.arange(4000) // 4 % 2]}
    )
    X.loc[:76:4, "grade"] = "G"
    model = tree(X, np.where(X.home, X.grade == "A", 2))
    assert model.model_.schema.vocabularies[1] == ["A", "B"]
    assert (model.predict(X[X.grade == "G"]) == 2).sum() == 20
    with pytest.warns(DriftWarning, match="'grade'"):
        model.predict(X[100:].replace("A", "a"))


def psi(then, now):
    then, now = (np.bincount(bins, minlength=then.max() + 1) / len(bins) for bins in (then, now))
    return ((now - then) * np.log(now / then)).sum()


def test_the_index_is_the_textbooks():
    def rows(n, seed, shift):
        rng = np.random.default_rng(seed)
        plan = rng.choice(3, n, p=[0.5 - shift / 2, 0.3, 0.2 + shift / 2])
        amount = np.where(rng.random(n) < 0.1 + shift / 4, np.nan, rng.lognormal(shift, 1, n))
        X = pd.DataFrame({"plan": np.array(list("abc"))[plan], "amount": amount})
        return X, rng.random(n) < 0.1 + 0.35 * plan / 2 + 0.4 * (amount > 1), plan

    (X, y, plan), (new, _, new_plan) = rows(2000, 0, 0), rows(3000, 1, 0.5)
    model = tree(X, y)
    deciles = np.nanquantile(X.amount, np.arange(1, 10) / 10)
    amounts = (np.where(a.isna(), 10, deciles.searchsorted(a)) for a in (X.amount, new.amount))
    levels = np.unique(model.predict_proba(X)[:, 1])
    scores = (levels.searchsorted(model.predict_proba(rows)[:, 1]) for rows in (X, new))
    report = model.drift(new)
    assert list(report) == ["feature", "psi", "missing", "unseen"]
    assert report.feature.tolist() == ["plan", "amount", "probabilities"]
    assert report.psi.tolist() == pytest.approx([psi(plan, new_plan), psi(*amounts), psi(*scores)], rel=0.05)
    assert report.missing.tolist() == [0, new.amount.isna().mean(), 0]
    assert model.drift(X).psi.max() < 1e-4 and not model.drift(X).unseen.any()


@every_kind
@pytest.mark.parametrize("n_classes", [2, 3])
def test_cents_are_noticed_and_rows_like_training_are_not(model, n_classes):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"amount": rng.lognormal(3, 1, 3000).round(2), "paid": 1 * (rng.random(3000) < 0.97)})
    y = np.digitize(X.amount * rng.lognormal(0, 0.2, 3000), [20, 50][: n_classes - 1]) * X.paid
    model.fit(X[:2000], y[:2000])
    assert model.drift(X[2000:]).psi.max() < 0.1
    assert (model.drift(X[2000:].assign(amount=X.amount * 100)).psi > 0.25).tolist() == [True, False, True]
    assert model.drift(X[2000:].assign(paid=np.arange(1000) % 2)).psi[1] > 0.25


@pytest.mark.parametrize(("trained", "given"), [("f8", "f4"), ("f4", "f8"), ("f8", "f2"), ("f2", "f8")])
@pytest.mark.parametrize("categorical", [None, "all"])
def test_another_precision_is_no_drift(trained, given, categorical):
    X = np.tile([0.1, 0.2, 0.7, -np.inf, np.inf], 40)[:, None]
    model = tree(X.astype(trained), np.arange(200) % 5, categorical_features=categorical)
    assert model.score(X.astype(given), np.arange(200) % 5) == 1
    assert model.drift(X.astype(given)).psi.max() < 1e-4


@pytest.mark.parametrize("model", [KINDS[0], KINDS[-1]], ids=["tree", "forest"])
@pytest.mark.parametrize("as_array", [False, True])
def test_scikit_learns_inspection_raises_no_warning(model, as_array):
    (X, y), (new, truth) = customers(900, 0, 0.004), customers(200, 1, 0.02)
    X, new = (rows.drop(columns="who").assign(age=rows.age.round(-1)) for rows in (X, new))
    new.loc[0, "plan"], new["town"] = "family", new.town.where(new.index < 8, "t1")
    if as_array:
        X, new = (rows[["zone", "age"]].to_numpy(float) for rows in (X, new))
    model.fit(X, y)
    with warnings.catch_warnings(action="error"):
        permutation_importance(model, new, truth, n_repeats=2)
        for column in range(new.shape[1]):
            partial_dependence(model, new, [column], categorical_features=[0] if as_array else [0, 1, 3])


def test_batches_and_a_pickle_give_the_same_report():
    X, y = customers(3000, 0, 0.1)
    model, new = tree(X, y, prune=False), customers(3000, 1, 0.3)[0]
    report = model.drift(new)
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(model)).drift(new), report)
    pd.testing.assert_frame_equal(model.set_params(memory_limit="1MB").drift(new), report)
    assert model.drift(new[:0]).psi.isna().all()


@pytest.mark.parametrize("version", [1, 2])
def test_an_older_file_has_no_index_for_its_columns(version):
    model, X = gpuami.load(cases.HERE / f"format{version}/ami.gpuami"), cases.people(1, 600)[0]
    model.predict(X)
    report = model.drift(X.assign(ward="west")).set_index("feature")
    assert (
        report.psi[:-1].isna().all()
        and model.drift(X.assign(age=20)).psi.iloc[-1] > 5 * model.drift(X).psi.iloc[-1]
    )
    assert (report.unseen.ward, report.missing.age) == (1, X.age.isna().mean())
    for broken in X.assign(ward="west"), X.assign(dose=np.nan):
        with warnings.catch_warnings(record=True, action="always") as caught:
            model.predict(broken)
        assert len(caught) == (version == 2)
