"""`gpuami rank` with p-values: strata, markers, panels, numeric targets and genotype files."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from bed_reader import to_bed

import gpuami


def frame(result):
    return pd.DataFrame(json.loads(result.stdout))


def write_study(n=150, d=40, **options):
    """Returns the calls and the people. Variant 3 follows the phenotype, which the first five people lack."""
    rng = np.random.default_rng(0)
    people = pd.DataFrame({"IID": [f"p{i}" for i in range(n)], "site": rng.choice(["a", "b"], n)})
    calls, ill = rng.binomial(2, 0.3, (n, d)).astype(float), rng.integers(2, size=n)
    calls[:, 3] = rng.binomial(2, 0.7 - 0.5 * ill)
    calls[rng.random((n, d)) < 0.05] = np.nan
    properties = {"iid": people.IID, "pheno": np.where(np.arange(n) < 5, -9, ill + 1)}
    properties |= {
        "chromosome": np.repeat(["10", "2", "X", "$1$"], d // 4),
        "bp_position": 1000 * np.arange(d),
    }
    to_bed("study.bed", calls, properties | {"allele_1": ["AT"] * d, "allele_2": ["G"] * d}, **options)
    people[::-1].to_csv("sites.csv", index=False)
    return calls[5:], people.assign(ill=ill)[5:]


@pytest.mark.parametrize("major", ["SNP", "individual"])
def test_genotypes_are_ranked_as_in_python_with_their_places(run, major):
    calls, people = write_study(major=major)
    found = frame(run("rank study.bed --labels sites.csv --strata site --format json --ignore sid40"))
    expected = gpuami.rank_features(calls[:, :-1], people.ill, strata=people.site)
    pd.testing.assert_frame_equal(found[list(expected)[1:]], expected.iloc[:, 1:], check_exact=True)
    assert found.feature.tolist() == [f"sid{j + 1}" for j in expected.feature]
    best = {"direction": -1, "chromosome": "10", "position": 3000, "allele": "AT", "other_allele": "G"}
    assert found.iloc[0, 4:9].to_dict() == best
    plain = frame(run("rank study.bed --format json --no-omit-missing"))
    assert plain.score.tolist() == sorted(gpuami.score_features(calls, people.ill), reverse=True)


def test_genotypes_are_never_unpacked(run, monkeypatch):
    write_study()
    monkeypatch.setattr("bed_reader.open_bed.read", None)
    monkeypatch.setattr("gpuami.data.genotypes.PackedGenotypes.unpack", None)
    assert frame(run("rank study.bed --fdr 0.01 --format json")).feature.tolist() == ["sid4"]


@pytest.mark.parametrize("suffix", [".bim", ".fam"])
def test_companions_that_do_not_fit_the_calls_are_refused(refusal, suffix):
    write_study()
    path = Path("study" + suffix)
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:-8]))
    assert "study.bed" in refusal("rank study.bed")


def test_genotypes_are_drawn_along_their_chromosomes(run):
    write_study()
    run("rank study.bed --plot study.svg")
    picture = Path("study.svg").read_text()
    places = [picture.index(f">{name}<") for name in ("2", "10", "$1$", "X")]
    assert places == sorted(places) and ">sid4<" in picture and "Genomic inflation" in picture


def test_rows_with_no_stratum_are_left_out(run, loans):
    loans.assign(noise=loans.noise.where(loans.index >= 20)).to_csv("gaps.csv", index=False, na_rep="NA")
    result, kept = run("rank gaps.csv --strata noise --format json"), loans[20:]
    expected = gpuami.rank_features(kept[["income", "home"]], kept.repaid, strata=kept.noise)
    pd.testing.assert_frame_equal(frame(result), expected, check_dtype=False)
    assert "left out 20 with no label or stratum" in result.stderr


def test_markers_are_listed_for_each_class_as_the_file_writes_it(run):
    found = frame(run("rank iris --per-class --top 1 --format json --plot markers.svg"))
    assert found["class"].tolist() == ["setosa", "versicolor", "virginica"] and (found.direction == 1).all()
    assert ">setosa: sepal width (cm)<" in Path("markers.svg").read_text()


def test_a_panel_is_listed_in_the_order_of_choice(run, loans):
    loans.assign(copy=loans.home).to_csv("copies.csv", index=False)
    line = "rank copies.csv --target repaid --select 2 --format json"
    assert frame(run(line)).feature.tolist() == ["home", "copy"]
    assert frame(run(f"{line} --method cmim")).feature.tolist() == ["home", "income"]


def test_a_measurement_is_a_quantity_and_many_whole_numbers_have_a_trend(run, loans):
    loans.assign(age=loans.income // 4).astype({"age": int}).to_csv("ages.csv", index=False)
    line = "rank ages.csv --fdr 0.01 --format json"
    result = run(f"{line} --target income")
    assert "a quantity in column 'income'" in result.stderr
    assert [(row["feature"], row["direction"]) for row in json.loads(result.stdout)] == [
        ("age", 1),
        ("repaid", 0),
    ]
    result = run(line)
    assert "21 classes" in result.stderr and json.loads(result.stdout)[0]["direction"] == 1
    assert "a quantity" in run(f"{line} --numeric-target").stderr


@pytest.mark.parametrize(
    ("options", "code", "message"),
    [
        ("--method jmi", 2, "give --select K"),
        ("--strata home --groups noise", 2, "not both"),
        ("--strata home --criterion gini", 2, "not with --criterion gini"),
        ("--strata place", 1, "--strata 'place' is no column"),
        ("--strata repaid --target repaid", 1, "both --target and --strata"),
        ("--numeric-target", 1, "'no', which is no number"),
        ("--target income --per-class", 1, "the target is a quantity"),
    ],
)
def test_wrong_calls_are_explained(refusal, options, code, message):
    assert message in refusal(f"rank loans.csv {options}", code)


def test_chromosome_x_is_tested_within_the_sexes(run):
    rng, ill = np.random.default_rng(0), np.arange(1000) % 2
    male, calls = rng.random(1000) < 0.2 + 0.6 * ill, rng.binomial(2, 0.4, (1000, 20))
    calls[male, 10:] = rng.binomial(1, 0.4, (male.sum(), 10))
    properties = {"pheno": 1 + ill, "chromosome": ["1"] * 10 + ["X"] * 5 + ["23"] * 5}
    to_bed("x.bed", calls.astype(np.int8), properties | {"sex": 2 - male})
    found = frame(run("rank x.bed --fdr 1 --format json")).set_index("feature").p_value
    for part, strata in (slice(10), None), (slice(10, 20), 2 - male):
        expected = gpuami.rank_features(calls[:, part], ill, strata=strata)
        assert found[[f"sid{(part.start or 0) + j + 1}" for j in expected.feature]].tolist() == list(
            expected.p_value
        )
    to_bed("x.bed", calls.astype(np.int8), properties)
    result = run("rank x.bed --fdr 0.01 --format json")
    assert found.min() > 0.01 / 20 and len(frame(result)) == 10 and "gives no sexes" in result.stderr
    to_bed("x.bed", calls.astype(np.int8), properties | {"sex": 1 + ill})
    assert frame(run("rank x.bed --fdr 0.01 --format json")).empty


def test_a_selection_keeps_every_pattern_and_its_pvalues_are_of_shifts(run):
    rng, y = np.random.default_rng(0), np.arange(400) % 2
    X = pd.DataFrame(rng.standard_normal((400, 4)), columns=["up", "wide", "gaps", "noise"])
    X = X.assign(up=X.up + 0.5 * y, wide=X.wide * (1 + 3 * y), gaps=X.gaps.where((y == 0) | (X.index < 200)))
    X.assign(site=np.arange(400) // 2 % 2, y=y).to_csv("a.csv", index=False)
    for options in "--ignore site", "--strata site":
        found = frame(run(f"rank a.csv {options} --select 2 --format json"))
        assert set(found.feature) == {"wide", "gaps"} and found.p_value.min() > 0.01 < found.score.min()
    assert frame(run("rank a.csv --fdr 0.01 --format json")).feature.tolist() == ["up"]
    found = frame(run("rank a.csv --ignore site --test any --no-omit-missing --top 3 --format json"))
    assert dict(zip(found.feature, found.pattern, strict=True)) == {
        "up": "shift",
        "wide": "spread",
        "gaps": "table",
    }


def test_two_classes_are_drawn_as_a_volcano_and_every_column_can_be_listed(run, loans):
    loans.rename(columns={"income": "$x$"}).to_csv("a.csv", index=False)
    lines = run("rank a.csv --fdr 1 --format csv --plot volcano.svg").stdout.splitlines()
    assert len(lines) == 4 and lines[0].endswith(",n,auc") and lines[2].endswith(",0,300,")
    picture = Path("volcano.svg").read_text()
    assert "2 of 3 columns are discoveries" in picture and ">$x$<" in picture and "and 1 if in yes" in picture
