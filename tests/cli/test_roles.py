"""Which columns become the target and the strata, and options that are given twice."""

import io
import json
import re
from pathlib import Path

import bed_reader
import click
import numpy as np
import pandas as pd
import pytest

from gpuami.cli.command import COMMANDS, click_command
from gpuami.files.options import ReadOptions
from gpuami.files.reading import read_training

N = 120


@pytest.fixture
def people(loans):
    """The people of `s.bed`. Its own phenotype follows rs0, `disease` follows rs1, and `sex` rs2."""
    calls = np.random.default_rng(0).integers(3, size=(N, 4))
    ids, follows = [f"p{i}" for i in range(N)], 1 + (calls > 0)
    facts = {"fid": ids, "iid": ids, "sid": [f"rs{j}" for j in range(4)]}
    bed_reader.to_bed("s.bed", calls.astype(np.int8), facts | {"pheno": follows[:, 0]})
    bed_reader.to_bed("bare.bed", calls.astype(np.int8), facts | {"pheno": [-9] * N})
    columns = {"disease": follows[:, 1], "sex": follows[:, 2], "site": ["north", "south"] * (N // 2)}
    return pd.DataFrame({"FID": ids, "IID": ids, **columns})


def save(people, *columns, header=True):
    people[["FID", "IID", *columns]][::-1].to_csv("p.txt", sep=" ", index=False, header=header)


@pytest.fixture
def best(run):
    def best(line):
        result = run(f"rank {line} --top 1 --format csv")
        return pd.read_csv(io.StringIO(result.stdout)).feature[0], result.stderr

    return best


def advice(message):
    return re.search(r"as in (--target .*)", message)[1]


@pytest.mark.parametrize("header", [True, False])
def test_several_phenotypes_need_a_target(people, refusal, best, header):
    save(people, "disease", "sex", header=header)
    feature, notes = best(f"s.bed --labels p.txt {advice(refusal('rank s.bed --labels p.txt'))}")
    name = "'disease'" if header else "3"
    assert feature == "rs1" and f"2 classes in column {name} of p.txt" in notes


def test_covariates_do_not_replace_the_files_own_phenotype(people, refusal, best):
    save(people, "site", "sex")
    line = "s.bed --labels p.txt --strata site"
    feature, notes = best(f"{line} {advice(refusal(f'rank {line}'))}")
    assert feature == "rs0" and "own labels (.fam); 2 strata by column 'site' of p.txt" in notes
    assert best(f"{line} --target sex")[0] == best("bare.bed --labels p.txt --strata site")[0] == "rs2"


def test_a_position_is_in_the_file_of_labels_beside_genotypes(people, best):
    save(people, "site", header=False)
    feature, notes = best("s.bed --labels p.txt --strata 3")
    assert feature == "rs0" and "2 strata by column 3 of p.txt" in notes


def test_a_position_that_either_file_could_mean(loans, refusal, best):
    pd.DataFrame({"site": ["a", "b"] * 150, "y": loans.repaid}).to_csv("y.csv", index=False)
    line = "loans.csv --ignore repaid --labels y.csv --target y --strata"
    assert "column 'income' of this file or column 'site' of y.csv" in refusal(f"rank {line} 1")
    assert "2 strata by column 'site' of y.csv" in best(f"{line} site")[1]


def test_a_fam_file_as_labels(people, best):
    assert best("bare.bed --labels s.fam")[0] == "rs0"


def test_a_target_that_the_only_column_is_not(loans, refusal):
    loans.repaid.to_csv("y.csv", index=False)
    assert "--target 'default' is no column" in refusal("train loans.csv --labels y.csv --target default")


def test_evaluation_takes_the_models_target(people, run):
    save(people, "disease", "sex")
    run("train s.bed --labels p.txt --target disease -o m")
    result = run("evaluate s.bed --labels p.txt --model m --json")
    assert json.loads(result.stdout)["accuracy"] == 1
    assert "the target is column 'disease' of p.txt" in result.stderr


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_strata_are_crossed(loans, run, refusal, kind):
    frame = loans.assign(noise=loans.noise.mask(loans.index < 7))
    both = (frame.home + frame.noise.map(str)).mask(loans.index < 7)
    for name, table in ("a", frame), ("b", frame[["income", "repaid"]].assign(both=both)):
        getattr(table, f"to_{kind}")(f"{name}.{kind}", index=False)
    expected = run(f"rank b.{kind} --strata both").stdout
    for options in "--strata home --strata noise", "--strata home,noise":
        result = run(f"rank a.{kind} {options}")
        assert result.stdout == expected
        assert "12 strata by column 'home' and column 'noise'" in result.stderr
        assert "left out 7 with no label or stratum" in result.stderr
    job = f'[[job]]\ncommand = "rank"\ndata = "a.{kind}"\nstrata = ["home", "noise"]\noutput = "out.txt"'
    Path("jobs.toml").write_text(job)
    run("batch jobs.toml")
    assert Path("out.txt").read_text() == expected
    assert "the name is empty" in refusal(f"rank a.{kind} --strata ''", 2)


def test_covariates_come_from_either_file(people):
    save(people.assign(age=[-9, *range(21, 20 + N)]), "age", "site")
    data = read_training("s.bed", ReadOptions(labels="p.txt", covariates=("age", "site", "rs3")))
    assert data.names == ["rs0", "rs1", "rs2"] and list(data.covariates) == ["age", "site", "rs3"]
    assert np.array_equal(data.covariates.age, [np.nan, *range(21, 20 + N)], equal_nan=True)
    assert data.covariates.site.tolist() == people.site.tolist()
    data = read_training(
        "s.bed", ReadOptions(labels="p.txt", covariates="age", categorical="age", target=".fam")
    )
    assert data.covariates.age.dtype == "category"


@pytest.mark.parametrize("command", COMMANDS)
def test_no_option_loses_a_value(refusal, command):
    for option in click_command(command).params:
        if isinstance(option, click.Option) and not option.multiple:
            first, last = option.opts[0], option.opts[-1]
            if option.secondary_opts:
                assert "given twice" in refusal(f"{command} {first} {option.secondary_opts[0]}", 2)
            elif not option.is_flag:
                assert f"{last} is given twice" in refusal(f"{command} {first} 1 {last}=2", 2)


def test_an_option_may_be_repeated_with_one_value(run):
    assert (
        run("train loans.csv --max-depth 1 --max-depth 1").stdout
        == run("train loans.csv --max-depth 1").stdout
    )


def test_a_batch_loses_no_default(refusal):
    job = '[[job]]\ncommand = "train"\ndata = "loans.csv"'
    Path("jobs.toml").write_text(f"[defaults]\nheader = true\nno_header = true\n{job}")
    assert "no_header is given twice" in refusal("batch jobs.toml", 2)
