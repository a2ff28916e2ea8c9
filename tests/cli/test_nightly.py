"""Files that a scheduled job meets: with no rows, odd spellings, or cells that cannot be read."""

import io
import json
import re
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

import gpuami
from gpuami.files import reading

WRITE = {
    "csv": partial(pd.DataFrame.to_csv, index=False),
    "csv.gz": partial(pd.DataFrame.to_csv, index=False),
    "parquet": pd.DataFrame.to_parquet,
    "feather": pd.DataFrame.to_feather,
    "xlsx": partial(pd.DataFrame.to_excel, index=False),
}


def as_text(text):
    return pd.read_csv(io.StringIO(text), dtype=str, keep_default_na=False)


@pytest.mark.parametrize("kind", WRITE)
@pytest.mark.parametrize("options", ["", "--algorithm forest --trees 3"])
def test_no_rows_give_no_rows(run, refusal, loans, kind, options):
    run(f"train loans.csv -o m {options}")
    for name, rows in ("none", 0), ("some", 2):
        WRITE[kind](loans.assign(key="k")[:rows], f"{name}.{kind}")
    extras = "--id key --proba --contributions" + " --explain" * (not options)
    header = run(f"predict m some.{kind} {extras}").stdout.splitlines()[0]
    assert run(f"predict m none.{kind} {extras}").stdout == header + "\n"
    assert run(f"predict m none.{kind}").stdout == "prediction\n"
    assert run(f"predict m none.{kind} --format jsonl").stdout == ""
    run(f"predict m none.{kind} {extras} -o out.parquet --rejects bad.csv")
    assert (pq.read_table("out.parquet").num_rows, pq.read_schema("out.parquet").names) == (
        0,
        header.split(","),
    )
    assert "no data rows" in refusal(f"evaluate none.{kind} --model m")


def test_no_rows_of_an_array_or_of_arff(run):
    np.save("a.npy", np.array([[0, 0], [1, 1]] * 20)), np.save("none.npy", np.zeros((0, 2)))
    head = "@relation r\n@attribute x numeric\n@attribute y {a,b}\n@data\n"
    Path("a.arff").write_text(head + "0,a\n1,b\n" * 20), Path("none.arff").write_text(head)
    for kind in "npy", "arff":
        run(f"train a.{kind} -o m")
        assert run(f"predict m none.{kind}").stdout == "prediction\n"


def test_a_header_must_still_have_the_tested_columns(run, refusal):
    run("train loans.csv -o m")
    Path("none.csv").write_text("income,extra\n")
    assert "'home'" in refusal("predict m none.csv")


DIRTY = """key;rate;day;member;count;note
a;5%;2024-01-25;true;ten;007
b;60%;2024-01-25;true;1;"two
lines"
c;5;2024-01-25;maybe;2;1,50

d;5%;soon;false;3;=1+1
e;5%;2024-06-25;false;9;x
f;5%;2024-06-25;maybe;9;x
"""


@pytest.fixture
def dirty(run):
    """The model `m`, which tests every kind of column; `dirty.csv`; and its good rows, in `clean.csv`."""
    bits = np.arange(320)[:, None] >> np.arange(4) & 1
    values = {
        "rate": ["5%", "60%"],
        "day": ["2024-01-25", "2024-06-25"],
        "member": [False, True],
        "count": [1, 9],
    }
    frame = pd.DataFrame({name: np.take(pair, bits[:, j]) for j, (name, pair) in enumerate(values.items())})
    frame.assign(y=np.take(list("pqrst"), bits.sum(axis=1))).to_csv("a.csv", index=False)
    run("train a.csv -o m")
    Path("dirty.csv").write_text(DIRTY)
    cells = pd.read_csv("dirty.csv", sep=";", dtype=str)
    cells.to_parquet("dirty.parquet"), cells.iloc[[1, 4]].to_csv("clean.csv", index=False)
    return cells


@pytest.mark.parametrize("chunk_cells", [6, 1000])
@pytest.mark.parametrize(("kind", "lines"), [("csv", "2 5 7 9"), ("parquet", "1 3 4 6")])
def test_rows_that_cannot_be_read_are_set_aside(dirty, run, refusal, monkeypatch, chunk_cells, kind, lines):
    monkeypatch.setattr(reading, "read_for_model", partial(reading.read_for_model, chunk_cells=chunk_cells))
    monkeypatch.setattr("gpuami.cli.predict.MOST_CELLS", 60)
    refusal(f"predict m dirty.{kind} --id key")
    extras = "--id key --proba --explain --contributions"
    result = run(f"predict m dirty.{kind} {extras} --rejects bad.csv")
    assert "Rejected 4 rows" in result.stderr
    found, clean = as_text(result.stdout), as_text(run(f"predict m clean.csv {extras}").stdout)
    assert found.key.tolist() == list("abcdef")
    assert found.iloc[[1, 4]].to_numpy().tolist() == clean.to_numpy().tolist()
    assert (found.iloc[[0, 2, 3, 5], 1:] == "").all(axis=None)
    bad = as_text(Path("bad.csv").read_text())
    assert list(bad) == ["line", "reason", *dirty] and bad.line.tolist() == lines.split()
    assert bad.iloc[:, 2:].equals(dirty.iloc[[0, 2, 3, 5]].replace("=1+1", "'=1+1").reset_index(drop=True))
    causes = [
        "'ten' in column 'count'",
        "'5' in column 'rate'",
        "'soon' in column 'day'",
        "'maybe' in column",
    ]
    assert all(map(str.startswith, bad.reason, causes))


def test_a_rejected_row_is_empty_in_every_format(dirty, run):
    is_empty = [True, False, True, True, False, True]
    text = run("predict m dirty.csv --rejects bad.csv").stdout
    assert pd.read_csv(io.StringIO(text)).prediction.isna().tolist() == is_empty
    for output in "out.jsonl", "out.parquet":
        run(f"predict m dirty.csv --proba --rejects bad.csv -o {output}")
    rows = list(map(json.loads, Path("out.jsonl").read_text().splitlines()))
    assert rows == pq.read_table("out.parquet").to_pylist()
    assert [set(row.values()) == {None} for row in rows] == is_empty


def test_rejects_are_written_whole_each_time_and_over_no_input(dirty, run, refusal):
    run("predict m dirty.csv --rejects bad.csv")
    run("predict m clean.csv --rejects bad.csv")
    assert Path("bad.csv").read_text() == "line,reason,key,rate,day,member,count,note\n"
    assert "overwrite the input" in refusal("predict m dirty.csv --rejects dirty.csv")
    Path("cut.csv").write_text(DIRTY + 'g;"5%\n')
    assert "never closed" in refusal("predict m cut.csv --rejects other.csv")
    assert not Path("other.csv").exists()


def test_a_ragged_row_is_a_reject(dirty, run, refusal):
    head, *rows = Path("clean.csv").read_text().splitlines(keepends=True)
    Path("ragged.csv").write_text("".join([head, "g,5%\n", *rows, "h,5%,2024-01-25,true,1,x,y\n", rows[-1]]))
    assert "2 cells" in refusal("predict m ragged.csv")
    found = as_text(run("predict m ragged.csv --id key --rejects bad.csv").stdout)
    first, last = as_text(run("predict m clean.csv").stdout).prediction
    assert (found.key.tolist(), found.prediction.tolist()) == (list("gbehe"), ["", first, last, "", last])
    assert as_text(Path("bad.csv").read_text()).to_numpy().tolist() == [
        ["2", "it has 2 cells, not 6", "g", "5%", "", "", "", ""],
        ["6", "it has 7 cells, not 6", "h", "5%", "2024-01-25", "true", "1", "x,y"],
    ]


def test_the_advice_for_a_stray_word_works(run, refusal):
    run("train loans.csv -o m")
    Path("new.csv").write_text(Path("loans.csv").read_text() + "unknown,own,1,no\n")
    assert "give --missing 'unknown'" in refusal("predict m new.csv")
    assert len(run("predict m new.csv --missing 'unknown'").stdout.split()) == 302


def test_batch_takes_rejects(dirty, run):
    Path("jobs.toml").write_text(
        "[[job]]\ncommand = 'predict'\nmodel = 'm'\ndata = 'dirty.csv'\n"
        "output = 'out.csv'\nrejects = '{data}-bad.csv'"
    )
    result = json.loads(run("batch jobs.toml").stdout)["result"]
    assert (result["rows"], result["rejected_rows"]) == (2, 4)
    assert len(pd.read_csv("dirty-bad.csv")) == 4


@pytest.fixture
def sales(run):
    """A frame with two odd names, and `m`, which tests all its columns."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "it's, a plan": rng.choice(["Gold", "Basic"], 1000),
            "size": rng.choice(["0.2", "0.200", "L"], 1000),
            "amount": rng.lognormal(3, 1, 1000).round(2),
        }
    )
    points = 1 * (frame.iloc[:, 0] == "Gold") + (frame["size"] == "L") + (frame.amount > 20)
    frame.assign(y=points > 1).to_csv("sales.csv", index=False)
    run("train sales.csv -o m --similar keep")
    return frame


def test_a_few_odd_spellings_are_unseen_with_a_note(sales, run):
    odd, unseen = sales.copy(), sales.copy()
    odd.iloc[:3, 0], odd.iloc[3, 1], unseen.iloc[:3, 0], unseen.iloc[3, 1] = "GOLD", ".200", "new", "new"
    odd.to_csv("odd.csv", index=False), unseen.to_csv("unseen.csv", index=False)
    result = run("predict m odd.csv --proba")
    assert result.stdout == run("predict m unseen.csv --proba").stdout
    assert "'GOLD' in \"it's, a plan\" (3 rows), which is like 'Gold'" in result.stderr
    assert "'.200' in 'size' (1 row), which is like '0.2', '0.200'" in result.stderr
    assert "--similar merge" in result.stderr
    merged = run("predict m odd.csv --similar merge").stderr
    assert "'GOLD'" not in merged and "'.200'" in merged and "--similar" not in merged


@pytest.mark.parametrize("line", ["predict m new.csv", "evaluate new.csv --model m"])
def test_the_advice_for_a_broken_column_works_for_that_column_alone(sales, run, refusal, line):
    broken = sales.assign(y=True).replace("Gold", "GOLD")
    broken.to_csv("new.csv", index=False)
    advice = re.search("or give (.*)", refusal(line))[1]
    assert "Drift: " in run(f"{line} {advice}").stderr
    assert "Drift: " not in run(f"{line} --similar merge").stderr
    broken.assign(amount=np.nan).to_csv("new.csv", index=False)
    assert "'amount' is missing in 100%" in refusal(f"{line} {advice}")
    run(f"{line} {advice} --allow-drift-in Amount")
    run(f"{line} {re.search('or give (.*)', refusal(line))[1]}")
    assert "'amout' must name one of the model's columns" in refusal(f"{line} --allow-drift-in amout")


@pytest.mark.parametrize(("n_rows", "code"), [(10, 0), (11, 1)])
def test_ten_rows_are_never_refused(sales, run, n_rows, code):
    for change in {"amount": np.nan}, {"size": "XL"}:
        sales[:n_rows].assign(**change).to_csv("new.csv", index=False)
        run("predict m new.csv", code)


def test_cents_get_a_note_and_a_report(sales, run):
    for n_rows in 15, 1000:
        sales[:n_rows].to_csv("new.csv", index=False)
        assert not run("predict m new.csv").stderr
    cents = sales.assign(amount=sales.amount * 100)
    cents.to_csv("new.csv", index=False)
    assert "stability index: 'amount' (" in run("predict m new.csv --drift-report r.csv").stderr
    run("predict m new.csv --drift-report r.json")
    for report in pd.read_csv("r.csv"), pd.read_json("r.json"):
        pd.testing.assert_frame_equal(report, gpuami.load("m").drift(cents), check_dtype=False)


def test_a_refused_file_still_gets_its_report(sales, run, refusal):
    sales.assign(size="XL").to_csv("new.csv", index=False)
    refusal("predict m new.csv --drift-report r.csv -o out.csv")
    assert pd.read_csv("r.csv").unseen.tolist() == [0, 1, 0, 0] and not Path("out.csv").exists()
    sales[:0].to_csv("new.csv", index=False)
    run("predict m new.csv --drift-report r.csv")
    assert pd.read_csv("r.csv").psi.isna().all()
    assert "--drift-report cannot be a .xlsx" in refusal("predict m new.csv --drift-report r.xlsx", 2)


def test_a_file_keeps_nothing_of_untested_columns(run):
    rows = "".join(f"p{i}@example.org,25/03/1957,73.25%,{i % 2},{i % 2}\n" for i in range(60))
    Path("a.csv").write_text("mail,born,share,x,y\n" + rows)
    run("train a.csv -o m")
    assert not re.search(rb"example|1957|0\.7325|dmy", Path("m").read_bytes().split(b"sha256:")[0])


def test_two_currencies_among_plain_numbers_are_rejects(run, refusal):
    run("train loans.csv -o m")
    Path("new.csv").write_text("income,home,noise\n$70,rent,1\n70,rent,1\n€70,rent,1\n", "utf-8")
    assert "had no unit; write it as it was then" in refusal("predict m new.csv")
    found = as_text(run("predict m new.csv --rejects bad.csv").stdout)
    assert found.prediction.tolist() == ["", "yes", ""]
    assert pd.read_csv("bad.csv").line.tolist() == [2, 4]


@pytest.mark.parametrize("dtype", [str, "category"])
def test_the_advice_for_look_alikes_works_in_parquet(loans, run, dtype):
    expected = run("train loans.csv -o m") and run("predict m loans.csv").stdout
    loans.assign(home=loans.home.str.upper().astype(dtype)).to_parquet("new.parquet")
    assert "give --similar merge" in run("predict m new.parquet", 1).stderr
    assert run("predict m new.parquet --similar merge").stdout == expected


def test_a_file_of_mostly_rejects_is_refused(loans, run, refusal):
    run("train loans.csv -o m")
    for n_rows, n_bad in (300, 300), (300, 151), (11, 11), (300, 150), (10, 10):
        income = loans.income.astype(str).mask(loans.index < n_bad, "ten")
        loans.assign(income=income)[:n_rows].to_csv("new.csv", index=False)
        line = "predict m new.csv --rejects bad.csv -o out.csv"
        if n_rows > 10 and 2 * n_bad > n_rows:
            assert f"{n_bad} of {n_rows} rows cannot be read" in refusal(line)
            assert len(pd.read_csv("bad.csv")) == n_bad and not Path("out.csv").exists()
            line += " --allow-drift"
        run(line)
        assert pd.read_csv("out.csv").prediction.isna().sum() == n_bad
        Path("out.csv").unlink()
