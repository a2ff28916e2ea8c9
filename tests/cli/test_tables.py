import csv
import io
import random

import numpy as np
import pytest

from gpuami.cli.tables import Listing, csv_cell


@pytest.mark.parametrize("text", ["=1+1", "+a", "-1+2", "@x", " =1", "-inf", "--", "-1\n"])
def test_a_formula_is_marked_as_text(text):
    assert next(csv.reader([csv_cell(text)])) == ["'" + text]


@pytest.mark.parametrize("text", ["-1", "+1.5e-3", "-.5", "-", "+", "007", "a=b", "<=50K"])
def test_other_text_is_unchanged(text):
    assert csv_cell(text) == text


def test_random_text_reads_back():
    rng = random.Random(0)
    for _ in range(300):
        row = ["".join(rng.choices('ab1 ,;"\n\r\t=-é', k=rng.randrange(4))) for _ in range(rng.randint(1, 3))]
        [found] = csv.reader(io.StringIO(Listing(row, [[]] * len(row)).render("csv"), newline=""))
        assert [cell.removeprefix("'") for cell in found] == row


def test_columns_line_up_and_controls_are_spelled_out():
    table = Listing.of_rows(
        ["name", "n"], [["年齢", 1200], ["\x1b", None], ["a", -1e-9]], decimals=1
    ).render()
    assert table.splitlines() == ["name      n", "年齢  1,200", "\\x1b      -", "a       0.0"]


def test_a_gap_is_missing_in_every_format():
    listing = Listing(["name", "p"], [["=a,b", "c"], np.array([1e-30, np.nan])], formats={"p": ".2g"})
    assert listing.render("csv") == 'name,p\n"\'=a,b",1e-30\nc,'
    assert listing.render("json") == '[{"name": "=a,b", "p": 1e-30},\n {"name": "c", "p": null}]'
    assert listing.render() == "name      p\n=a,b  1e-30\nc         -"
