from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats
from scipy.special import expit
from threadpoolctl import threadpool_limits

from gpuami import interactions, pairwise_ami
from gpuami.data.genotypes import FAILED_CALL, PackedGenotypes, pack
from gpuami.devices import auto
from gpuami.devices.cpu.device import CpuDevice
from gpuami.devices.numpy.device import NumpyDevice
from gpuami.scoring.pairs import interactions as searching
from gpuami.scoring.pairs import screen


def search(X, y, **options):
    return interactions(X, y, **{"device": "numpy", **options})


def best(X, y, **options):
    return tuple(search(X, y, **options).loc[0, ["first", "second"]])


def study(seed, n=600, d=40):
    """Genotypes of which 3 and `d - 2` tell the classes only together."""
    rng = np.random.default_rng(seed)
    X = rng.binomial(2, 0.5, (n, d)).astype(np.int8)
    return rng, X, (X[:, 3] + X[:, -2] + (rng.random(n) < 0.2)) % 2


def listed(found):
    return list(zip(found["first"], found["second"], strict=True))


def mixed_table():
    rng, X, y = study(1, 300)
    X = X.astype(float)
    X[:, 5:8], X[:, 8], X[:, 9] = rng.normal(size=(300, 3)), 7, rng.integers(2, size=300)
    X[:, 6:12][rng.random((300, 6)) < 0.05] = np.nan
    return rng, X, y


@pytest.mark.parametrize(
    ("target", "missing"), [("classes", "value"), ("strata", "omit"), ("numeric", "omit"), ("three", "value")]
)
def test_device_threads_memory_and_form_change_no_bit(device, missing, target, monkeypatch):
    monkeypatch.setattr(searching, "SPARE_PAIRS", 0)
    monkeypatch.setattr(searching, "PROMISING", 1)
    rng, X, y = mixed_table()
    options = {"missing": missing, "top": 10, "clump": 0.5, "covariates": [4]}
    options["strata"] = rng.integers(3, size=300) if target == "strata" else None
    y = {"numeric": y + X[:, 0] + rng.random(300), "three": y + (X[:, 0] > 1)}.get(target, y)
    expected = search(X, y, **options)
    assert listed(expected)[0] == (3, 38)
    assert search(X, y, device=device, n_jobs=3, **options).equals(expected)
    assert search(sparse.csr_array(X), y, device=device, n_jobs=1, memory_limit="3MB", **options).equals(
        expected
    )


def test_a_result_depends_on_neither_other_pairs_nor_the_threads_of_blas():
    rng, X, y = study(2, 30_000, 6)
    covariates = rng.normal(size=(len(X), 12))
    with threadpool_limits(1):
        expected = search(X, y, covariates=covariates, n_jobs=1).drop(columns="q_value")
    with threadpool_limits(4):
        found = search(X, y, covariates=covariates, n_jobs=3, pairs=expected[::3]).drop(columns="q_value")
    assert found.equals(expected[::3].reset_index(drop=True))


TARGETS = {
    "classes": lambda rng, effect: rng.random(len(effect)) < expit(2.2 * effect),
    "a rare class": lambda rng, effect: rng.random(len(effect)) < expit(3.5 * effect - 3.5),
    "a skewed trait": lambda rng, effect: effect + rng.exponential(size=len(effect)),
    "three classes": lambda rng, effect: np.digitize(effect + rng.normal(size=len(effect)), [-0.5, 0.5]),
}


@pytest.mark.parametrize("target", TARGETS)
def test_the_screen_loses_no_significant_pair(target, monkeypatch):
    """Of 80,000 pairs only those listed are confirmed. Many have rare alleles or strong effects."""
    monkeypatch.setattr(searching, "SPARE_PAIRS", 0)
    monkeypatch.setattr(searching, "PROMISING", 1e-9)
    rng = np.random.default_rng(2)
    strata = rng.integers(40, size=3000)
    frequencies = np.r_[[0.4] * 22, rng.uniform(0.01, 0.5, 378)] * rng.uniform(0.7, 1.3, (40, 400))
    X = rng.binomial(2, frequencies[strata]).astype(np.uint8)
    X[:, 30:60] = np.where(rng.random((3000, 30)) < 0.7, X[:, [20, 21] * 15], X[:, 30:60])
    centred, planted = X - 0.8, np.arange(20).reshape(10, 2)
    effect = 0.25 * centred[:, planted].prod(axis=2).sum(axis=1) + 0.4 * centred[:, 20:22].sum(axis=1)
    y = TARGETS[target](rng, effect + strata / 80)
    alone = listed(search(X, y, strata=strata, pairs=planted).query("p_value < 6e-7"))
    assert len(alone) >= 4 and set(alone) <= set(listed(search(X, y, strata=strata, top=15, device="cpu")))


def test_q_values_are_over_all_the_pairs():
    _, X, y = study(2, d=12)
    everything = search(X, y)
    np.testing.assert_allclose(everything.q_value, stats.false_discovery_control(everything.p_value))
    _, X, y = study(2, d=100)
    found = search(X, y, top=1)
    assert found.q_value[0] == pytest.approx(4950 * found.p_value[0], rel=1e-9, abs=0)


@pytest.mark.parametrize("numeric", [False, True])
def test_pairs_that_only_tag_a_third_variant_are_no_interaction(numeric):
    rng = np.random.default_rng(3)
    haplotypes = rng.random((2, 4000, 2)) < 0.5
    X = np.column_stack([haplotypes.sum(axis=0), haplotypes.all(axis=2).sum(axis=0)])
    y = X[:, 2] + rng.normal(size=4000)
    y = y if numeric else rng.random(4000) < expit(2 * X[:, 2] - 1)
    found = search(X, y)
    assert found.attrs["adjusted_for"] == [2] and found.p_value[0] > 0.01
    assert search(X[:, :2], y).p_value[0] < 1e-10


def test_covariates_may_be_values_names_or_positions():
    rng, X, y = study(3, d=6)
    frame = pd.DataFrame(X, columns=list("abcdef")).assign(
        age=np.where(np.arange(600) < 9, np.nan, y + rng.normal(size=600)), site=rng.choice(list("xyz"), 600)
    )
    expected = search(frame.iloc[:, :6], y, covariates=frame[["age", "site"]])
    assert len(expected) == 15 and (expected.n == 591).all()
    for covariates in ["age", "site"], [6, 7]:
        assert search(frame, y, covariates=covariates).equals(expected)
    assert search(frame.iloc[:, :7], y, covariates="age").equals(
        search(frame.iloc[:, :6], y, covariates=frame.age)
    )


def test_a_clump_stands_for_the_pairs_of_linked_variants(monkeypatch):
    """The strongest pair has more proxies than a shortlist usually holds, and a weaker one is listed."""
    rng, X, _ = study(4, 1500, 60)
    X[:, 2:40] = np.where(rng.random((1500, 38)) < 0.93, X[:, [0, 1] * 19], X[:, 2:40])
    centred = X - 1.0
    y = 1.5 * centred[:, 0] * centred[:, 1] + 0.5 * centred[:, 50] * centred[:, 51] + rng.normal(size=1500)
    found = search(X, y, top=3, clump=0.5)
    assert listed(found)[:2] == [(0, 1), (50, 51)] and found.clumped.tolist()[:2] == [399, 0]
    unclumped = search(X, y, top=3, clump=1)
    assert unclumped["second"].max() < 40 and not unclumped.clumped.any()
    monkeypatch.setattr(searching, "SPARE_PAIRS", 0)
    with pytest.warns(UserWarning, match="The best 300 pairs form only 1 clump; raise top"):
        search(X, y, top=3, clump=0.5)


def test_a_second_cohort_tests_only_the_pairs_that_it_is_given():
    _, X, y = study(5, 1200, 8)
    frame = pd.DataFrame(X).add_prefix("rs")
    found = search(frame[:600], y[:600], top=3)
    again = search(frame[600:].iloc[:, ::-1], y[600:], pairs=found)
    assert sorted(listed(again)) == sorted(listed(found)) and listed(again)[0] == ("rs3", "rs6")
    assert again.q_value[0] == pytest.approx(3 * again.p_value[0], rel=1e-9, abs=0)
    with pytest.warns(UserWarning, match="Left out 1 pair, since there is no column 'rs9'"):
        again = search(
            frame.assign(rs0=1), y, pairs=[("rs6", "rs3"), ("rs3", "rs6"), ("rs1", "rs9"), ("rs0", "rs1")]
        )
    assert listed(again) == [("rs6", "rs3"), ("rs0", "rs1")] and again.p_value[1] == 1
    assert (
        search(frame, y, pairs=found[:0]).empty
        and len(search(X, y, pairs=zip([0, 1], [2, 3], strict=True))) == 2
    )


def test_equal_pairs_come_in_order_of_their_columns(device, monkeypatch):
    monkeypatch.setattr(searching, "SPARE_PAIRS", 0)
    _, X, y = study(3, 200)
    found = search(X[:, [3] * 35 + [38] * 35], y, top=3, device=device)
    assert found[["first", "second"]].to_numpy().tolist() == [[0, 35], [0, 36], [0, 37]]


@pytest.mark.parametrize("missing", ["value", "omit"])
def test_packed_genotypes_give_the_same_as_their_array(missing):
    rng, X, y = study(4, 203)
    X[:, :20][rng.random((203, 20)) < 0.03], X[:, 0] = FAILED_CALL, 1
    people = rng.permutation(203)[:150]
    genotypes = PackedGenotypes.of(pack(X.T), *X.shape)[people]
    expected = search(np.ma.masked_equal(X, FAILED_CALL)[people], y[people], missing=missing)
    assert search(genotypes, y[people], missing=missing).equals(expected)


def test_strata_take_away_what_differs_between_them():
    """Column 1 only marks the stratum, and the effect of column 0 differs between strata."""
    rng, X, _ = study(7, 3000, 8)
    strata = rng.integers(2, size=3000)
    X[:, 1] = rng.binomial(2, 0.2 + 0.6 * strata)
    y = rng.random(3000) < expit(2 * (X[:, 0] - 1) * (2 * strata - 1) + (X[:, 4] - 1) * (X[:, 5] - 1))
    assert best(X, y) == (0, 1)
    found = search(X, y, strata=np.array(["north", "south"])[strata])
    assert tuple(found.loc[0, ["first", "second"]]) == (4, 5)
    assert found.p_value[0] < 1e-6 and found.p_value[1] > 1e-3


def test_a_frame_gives_names_and_its_identifiers_are_pooled():
    rng, X, y = study(9, 400, 6)
    frame = pd.DataFrame(X, columns=list("abcdef")).assign(id=[f"p{i}" for i in range(400)], same="x")
    frame["d"] = np.array(["no", "one", "two"])[X[:, 3]]
    frame["e"] = np.where(rng.random(400) < 0.1, frame["id"], frame["e"].astype(str))
    found = search(frame, y)
    assert list(found) == ["first", "second", "score", "p_value", "q_value", "beta", "standard_error", "n"]
    assert tuple(found.loc[0, ["first", "second"]]) == ("d", "e")
    assert len(found) == 21 and found.p_value[1] > 1e-3


@pytest.mark.parametrize("X", [np.arange(10)[:, None] % 3, np.ones((10, 3))])
def test_a_table_with_no_pair_gives_an_empty_frame(X):
    assert search(X, np.arange(10) % 2).shape == (0, 8)


def test_evidence_is_ranked_beyond_the_least_double():
    _, X, y = study(10, 20_000, 6)
    X[:, 0] = np.where(np.arange(20_000) % 10, X[:, 3], X[:, 0])
    found = search(X, y)
    assert found[["first", "second"]][:2].to_numpy().tolist() == [[3, 4], [0, 4]]
    assert 0 < found.p_value[0] == found.p_value[1] and found.score[0] > found.score[1]


@pytest.mark.parametrize(
    "job", [partial(interactions, top=5), lambda X, _, **how: pairwise_ami(X, X[:, :3], **how)]
)
def test_a_scan_that_turns_out_long_moves_to_cpu(job, monkeypatch):
    """`cpu` begins to pay once NumPy has scored something."""
    (_, X, y), used = study(0, d=100), []
    expected = job(X, y, device="numpy")
    for kind in NumpyDevice, CpuDevice:
        for name in "score_pairs", "search":
            real = getattr(kind, name)
            monkeypatch.setattr(kind, name, lambda own, *a, f=real: (f(own, *a), used.append(own.name))[0])
    monkeypatch.setattr("gpuami.scoring.pairs.pairwise.MOST_BYTES", 1)
    monkeypatch.setattr(auto, "CHECK_SECONDS", -1)
    monkeypatch.setattr(auto.account, "pays_for_cpu", lambda _: bool(used))
    np.testing.assert_array_equal(job(X, y, n_jobs=1), expected)
    assert used.count("numpy") == 1 and used[-1] == "cpu"


def test_a_measurement_in_whole_numbers_is_not_taken_for_classes_in_silence():
    rng, X, _ = study(0, d=4)
    y = np.rint(rng.normal(170, 6, len(X)) + 6 * (X[:, 1] - 1) * (X[:, 2] - 1))
    with pytest.warns(UserWarning, match="classes. Pass a measurement as floats"):
        search(X, y.astype(int), pairs=[(1, 2)])
    assert search(X, y).beta[0] == pytest.approx(6, abs=1)


@pytest.mark.parametrize("n_classes", [3, 5])
def test_a_scan_of_several_classes_can_keep_a_checkpoint(tmp_path, n_classes):
    rng, X, _ = study(0, d=6)
    y = rng.integers(n_classes, size=len(X))
    assert search(X, y, checkpoint=tmp_path / "state").equals(search(X, y))


class StopError(Exception):
    pass


def test_a_search_resumes_from_its_own_checkpoint_only(tmp_path, monkeypatch):
    monkeypatch.setattr(searching, "SAVE_SECONDS", 0)
    monkeypatch.setattr(screen, "BAND_BYTES", 1)
    _, X, y = study(11, 200, 90)
    path, expected = tmp_path / "state", search(X, y)

    def stop(done, total):
        if done > 2000:
            raise StopError

    def reports(y, wanted=expected):
        seen = []
        assert search(X, y, checkpoint=path, progress=lambda *counts: seen.append(counts)).equals(wanted)
        return seen

    path.touch()
    with pytest.raises(StopError):
        search(X, y, checkpoint=path, progress=stop)
    saved = path.read_bytes()
    assert reports(y) == [(2016, 4005), (2848, 4005), (3680, 4005), (4005, 4005)]
    path.write_bytes(saved[:-1] + b"!")
    assert reports(y)[0] == (0, 4005)
    path.write_bytes(saved)
    assert reports(np.roll(y, 1), search(X, np.roll(y, 1)))[0] == (0, 4005)
    path.write_text("my thesis")
    with pytest.raises(ValueError, match="is not the checkpoint of a scan"):
        search(X, y, checkpoint=path)
    assert path.read_text() == "my thesis"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"top": 0}, "top must be"),
        ({"missing": "drop"}, "missing must be"),
        ({"clump": 0}, "clump must be"),
        ({"covariates": np.arange(39)}, "covariates has 39 values"),
        ({"covariates": ["age"]}, "no column 'age', which covariates names"),
        ({"covariates": [6]}, "positions from 0 to 5"),
        ({"covariates": np.full(40, np.nan)}, "in the rows that have every covariate"),
        ({"covariates": np.r_[np.inf, 1:40]}, "infinite"),
        ({"covariates": np.eye(40)}, "leave nothing to test"),
        ({"covariates": np.arange(40).astype(str)}, "give it as strata"),
        ({"pairs": [0, 1]}, "a list of pairs"),
        ({"pairs": [(0, 0)]}, "0 paired with itself"),
        ({"pairs": [(0, -1)]}, "pairs has -1"),
        ({"pairs": [("a", "b")]}, "no column 'a', 'b', which pairs names"),
        ({"max_bins": 33}, "at most 32"),
        ({"max_bins": 1}, "from 2 up"),
        ({"strata": [0, 1]}, "strata has 2 values"),
        ({"strata": np.arange(40)}, "constant within each"),
        ({"y": np.zeros(40)}, "only one value"),
        ({"y": np.arange(40)}, "40 classes in 40 rows"),
        ({"y": [0, 1]}, "inconsistent numbers"),
        ({"memory_limit": "100KB"}, "needs at least"),
    ],
)
def test_mistakes_are_named(options, message):
    _, X, y = study(12, 40, 6)
    with pytest.raises(ValueError, match=message):
        search(X, **{"y": y, **options})
