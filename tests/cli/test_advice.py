"""Each option that a refusal of a file advises gets that file read."""

import re
from pathlib import Path

import pandas as pd
import pytest


def column(*cells, header="v,y"):
    return header + "\n" + "".join(f'"{cell}",{"ab"[i % 2]}\n' for i, cell in enumerate(cells))


DATA = "id,x\n" + "".join(f"p{i},{i % 3}\n" for i in range(12))
IDS = [f"p{i}" for i in range(12)]
LONG = "the diagnosis that was made at the first visit to the clinic"
# The data, the file of labels or None, and what to give for each option that the message leaves bare.
CASES = {
    "a stray word": (column(*range(20), "n.d."), None, {"--categorical": "v", "--ignore": None}),
    "a stray with a sign": (column(*range(20), "-x"), None, {"--categorical": "v", "--ignore": None}),
    "units": (column("1.5 kg", "2.5 kg"), None, {"--categorical": "v", "--ignore": None}),
    "look-alikes": (column("Oslo", "oslo", "Rome"), None, {}),
    "day or month": (column("01/02/2024", "03/04/2024"), None, {}),
    "century": (column("13/02/55", "14/04/70"), None, {"--first-year": "1930"}),
    "decimal mark": (column("1,234", "2,345"), None, {}),
    "header": (column(*range(40), header="7,c"), None, {}),
    "repeated names": ("a,a,y\n1,2,p\n3,4,q\n", None, {}),
    "encoding": (
        column("Malmö", "Oslo").encode("cp1252"),
        None,
        {"--encoding": "cp1252", "--input-format": None},
    ),
    "delimiter": ("a:y\n1:p\n2:q\n", None, {"--delimiter": ":"}),
    "identifier": ("x,z,y\n" + "".join(f"1,{i % 2},w{i}\n" for i in range(30)), None, {"--target": "z"}),
    "null label": ("x,y\n1,a\n2,NULL\n3,b\n", None, {}),
    "genes as rows": ("g," + ",".join(IDS) + "\nA" + ",1" * 12 + "\nB" + ",2" * 12, column(*IDS), {}),
    "other ids": (DATA, column(*(f"q{i}" for i in range(12)), header="id,y"), {}),
    "ids under two names": (DATA, column(*IDS[::-1], header="who,y"), {}),
    "two phenotypes": (DATA, f"id,{LONG},sex\n" + "".join(f"{i},1,2\n" for i in IDS), {}),
    "repeated names in labels": (DATA, "id,id,y\n" + "".join(f"{i},{i},2\n" for i in IDS), {}),
    "look-alike labels": (DATA, "id,y\n" + "".join(f"{i},{'aA'[len(i) % 2]}\n" for i in IDS), {}),
}


@pytest.mark.parametrize(("data", "labels", "values"), CASES.values(), ids=CASES)
def test_advice_works(run, refusal, data, labels, values):
    Path("a.csv").write_bytes(data if isinstance(data, bytes) else data.encode())
    Path("y.csv").write_text(labels or "")
    line = "train a.csv" + " --labels y.csv" * bool(labels)
    advice = refusal(line).split("; ", 1)[1]
    options = re.findall(r"(--[a-z-]+)( '[^']*'| (?:merge|keep|dmy|mdy|NULL|[.,])(?!\w))?", advice)
    assert options
    for option, value in options:
        if (value := value or values.get(option, "")) is not None:  # None where it is not for this file
            run(f"{line} {option} {value}")


@pytest.mark.parametrize("labels", ["p0,a\np1,b,c\np2,a\n", "1,x,5\n2,3,6\n4,5,7\n", "id,y\np0,Malmö\n"])
def test_no_option_of_the_data_is_advised_for_the_labels(refusal, labels):
    Path("a.csv").write_text(DATA)
    Path("y.csv").write_text(labels, "cp1252")
    assert refusal("train a.csv --labels y.csv").endswith(
        "utf-8 CSV with a header, and name its labels in --target"
    )


def test_a_stray_word_among_weights(loans, run, refusal):
    loans.assign(w=["lost", *range(299)]).to_csv("a.csv", index=False)
    assert refusal("train a.csv --weight w").endswith("give --missing 'lost' if it means no value")


def test_a_stray_word_in_a_typed_file(loans, run, refusal):
    run("train loans.csv -o m")
    loans.assign(income=loans.income.mask(loans.index < 2)).to_csv("a.csv", index=False)
    loans.assign(income=loans.income.map(str).mask(loans.index < 2, "lost")).to_parquet("a.parquet")
    assert "give --missing 'lost'" in refusal("predict m a.parquet")
    assert run("predict m a.parquet --missing lost").stdout == run("predict m a.csv").stdout
    assert "--missing applies to text" in refusal("predict m a.parquet --missing 0")


def test_columns_of_lists(loans, run, refusal):
    pd.concat([pd.DataFrame({"a, b": [[1]] * 300, "c": [[2]] * 300}), loans], axis=1).to_parquet("a.parquet")
    run("train a.parquet " + refusal("train a.parquet").partition("give ")[2])
