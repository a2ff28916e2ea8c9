"""A file's column means at prediction what it meant in training."""

import datetime as dt

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from gpuami.data.intake import learn_table
from gpuami.data.matching import match_table
from gpuami.files.options import ReadOptions
from gpuami.files.reading import read_for_model
from tests.tables import conform_table


def csv(*cells, delimiter=","):
    return f"v{delimiter}y\n" + "".join(f"{cell}{delimiter}{'ab'[i % 2]}\n" for i, cell in enumerate(cells))


def seen(files, trained, *cells, **options):
    return [row[0] for row in files.apply(trained, csv(*cells), **options)]


def days(files, trained, *cells, **options):
    return [str(np.datetime64(int(s), "s"))[:10] for s in seen(files, trained, *cells, **options)]


def test_other_spellings_of_a_category(files):
    trained = files.train(csv("0042", "2.0", "FALSE", "x"), categorical="v")
    assert seen(files, trained, "42", "2", "False", "0", "3", "y") == [0, 1, 2, 2, -1, -1]
    trained = files.train(csv("07", "007", "x"), categorical="v")
    assert seen(files, trained, "007", "07", "7") == [0, 1, -1]


@pytest.mark.parametrize(
    ("then", "now"), [("5%", "5"), ("5%", "0.05"), ("5", "5%"), ("$5", "€5"), ("$5", "5%"), ("5%", "£5")]
)
def test_a_change_of_unit_is_refused(files, then, now):
    trained = files.train(csv(then, then))
    with pytest.raises(ValueError, match=r"line 3: .* in column 'v' has .* unit.* in training"):
        seen(files, trained, "NA", now)


def test_a_change_of_unit_in_a_later_chunk_is_refused(files):
    with pytest.raises(ValueError, match="has no unit"):
        seen(files, files.train(csv("5%", "6%")), *["5%"] * 3000, *["5"] * 3000, chunk_cells=2)


def test_what_is_no_change_of_unit(files):
    assert seen(files, files.train(csv("5%", "6%")), "900 %", "0", "NA", "700%") == [9, 0, -9, 7]
    assert seen(files, files.train(csv("$5", "$6")), "7", "8") == [7, 8]
    assert seen(files, files.train(csv("5", "6")), "$7", "$8") == [7, 8]


def test_typed_numbers_for_percentages_must_be_fractions(files):
    trained = files.train(csv("5%", "60%"))
    schema, _ = trained.learn()
    assert schema.units == {0: "%"}
    for cells in [0.07, 0.9], ["7%", "90 %"]:
        assert conform_table(pd.DataFrame({"v": cells}), schema).tolist() == [[0.07], [0.9]]
    pd.DataFrame({"v": [7, 90]}).to_parquet(files.folder / "points.parquet")
    with pytest.raises(ValueError, match="'v' held percentages of up to 60%"):
        files.apply(trained, files.folder / "points.parquet")
    with pytest.raises(ValueError, match=r"give 5% as 0\.05"):
        conform_table(np.array([[7.0]]), schema)


def test_durations(files):
    trained = files.train(
        csv("0:00:01.5", "26:00:00", "1 days 02:00:00", "-1 days +23:00:00", "-0:30:00", "NA")
    )
    schema, matrix = trained.learn()
    assert schema.units == {0: "duration"}
    np.testing.assert_array_equal(matrix[:, 0], [1.5, 93600, 93600, -3600, -1800, np.nan])
    assert seen(files, trained, f'"{dt.timedelta(days=2, minutes=1)}"') == [172860]
    with pytest.raises(ValueError, match="'90' in column 'v' is not a duration"):
        seen(files, trained, "90")
    with pytest.raises(ValueError, match="is not a number"):
        seen(files, files.train(csv(1, 2)), "1:30:00")


def test_numbers_for_dates_are_refused(files):
    trained = files.train(csv("2024-01-01", "2024-06-01"))
    pd.DataFrame({"v": [20240101]}).to_parquet(files.folder / "new.parquet")
    for content in csv(20240101), csv(45292), files.folder / "new.parquet":
        with pytest.raises(ValueError, match=r"not a date|held dates"):
            files.apply(trained, content)


@pytest.mark.parametrize("years", [range(50, 90), [66, 72], [55, 80], range(100)], ids=str)
def test_years_on_both_sides_of_1969_are_ambiguous(files, years):
    cells = [f"25/03/{year:02}" for year in years]
    assert "century; give --first-year" in files.refusal(csv(*cells))
    assert files.train(csv(*cells), first_year=1900).X.v.dt.year.tolist() == [1900 + year for year in years]


@pytest.mark.parametrize("years", [range(1995, 2025), range(1970, 2030), [1970, 2024], [1975, 1999]], ids=str)
def test_other_short_years_are_clear(files, years):
    assert files.train(csv(*(f"25-Mar-{year % 100:02}" for year in years))).X.v.dt.year.tolist() == list(
        years
    )


def test_the_century_of_training_carries_over(files):
    given = files.train(csv("25/03/40", "25/03/99"), first_year=1930)
    assert days(files, given, "25/03/55", "25/03/29") == ["1955-03-25", "2029-03-25"]
    assert days(files, given, "25/03/29", first_year=1900) == ["1929-03-25"]
    written_out = files.train(csv("1940-01-01", "2005-01-01"))
    assert days(files, written_out, "25/03/55", "25/03/07") == ["1955-03-25", "2007-03-25"]
    with pytest.raises(ValueError, match=r"'25/03/24'.*--first-year"):
        days(files, written_out, "25/03/55", "25/03/24")
    assert days(files, files.train(csv("25/03/70", "25/03/90")), "25/03/67") == ["1967-03-25"]


def test_a_model_from_python_knows_its_century(files):
    schema, _ = learn_table(pd.DataFrame({"v": pd.to_datetime(["1950-01-01", None, "1965-12-31"])}))
    assert schema.years == {0: (1950, 1965)}
    [chunk] = read_for_model(files.write(csv("25/03/55")), schema)
    assert chunk.X.v.dt.year.tolist() == [1955]


def test_long_years_that_contradict_an_assumed_century_are_refused(files):
    trained = files.train(csv("25/03/40", "25/03/60"))
    assert days(files, trained, "25/03/55") == ["2055-03-25"]
    with pytest.raises(ValueError, match="train again with --first-year"):
        days(files, trained, "1955-03-25")


def test_the_date_order_of_training_carries_over(files):
    for trained in (
        files.train(csv("25/03/2024", "01/02/2024")),
        files.train(csv("03/04/2024"), date_order="dmy"),
    ):
        assert days(files, trained, "01/02/2024") == ["2024-02-01"]
        assert days(files, trained, "01/02/2024", "01/25/2024") == ["2024-01-02", "2024-01-25"]
        assert days(files, trained, "01/02/2024", date_order="mdy") == ["2024-01-02"]
        with pytest.raises(ValueError, match="--date-order"):
            days(files, trained, *["01/02/2024"] * 9000, "01/25/2024", chunk_cells=2000)
    with pytest.raises(ValueError, match="--date-order"):
        days(files, files.train(csv("2024-03-25")), "01/02/2024")


def test_the_order_of_training_does_not_hold_in_a_file_that_shows_another(files):
    trained = files.train("from,to,y\n25/03/2024,26/03/2024,a\n")
    with pytest.raises(ValueError, match=r"column 'from' does not show.*--date-order mdy"):
        files.apply(trained, "from,to\n01/02/2024,01/25/2024\n")


def test_the_decimal_mark_of_training_carries_over_or_is_asked_for(files):
    german = files.train(csv("1,5", "2.000", delimiter=";"))
    assert files.apply(german, csv("1.234", "2,345", delimiter=";")) == [[1234], [2.345]]
    assert files.apply(german, csv("1.25", "1.234")) == [[1.25], [1.234]]
    with pytest.raises(ValueError, match="--decimal"):
        files.apply(german, csv("1.234", delimiter="\t"))
    assert seen(files, files.train(csv("1.5", "2")), '"1,234"') == [1234]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("new.csv", "c,b\nx,4\nz,5\n"),
        ("new.csv", "a,b,c,d\nsoon,4,x,5%\n01/02/03,5,z,7\n"),
        ("new.csv", "soon,4,x,5%\n01/02/03,5,z,7\n"),
        ("new.parquet", {"d": [[1], [2]], "c": ["x", "z"], "b": [4, 5], "a": [1.5, 2]}),
    ],
)
def test_only_tested_columns_are_needed_or_converted(files, name, content):
    schema, _ = files.train("a,b,c,d,y\n2024-01-01,1,x,1,p\n2024-01-02,2,z,2,q\n").learn()
    path, used = files.folder / name, np.array([1, 2])
    path.write_text(content) if isinstance(content, str) else pd.DataFrame(content).to_parquet(path)
    options = ReadOptions(header=False if str(content).startswith("soon") else None)
    [chunk] = read_for_model(path, schema, options, used=used)
    assert chunk.names == ["b", "c"]
    assert match_table(chunk.X, schema, "the model", used).matrix.tolist() == [[4, 0], [5, 1]]


def test_tested_columns_of_a_sparse_file_keep_their_places(files):
    schema, _ = files.train(files.write("0 1:1 2:1 3:1\n1 4:1\n", "old.svm")).learn()
    [chunk] = read_for_model(files.write("0 1:9 2:5 4:7\n", "new.svm"), schema, used=np.array([1, 3]))
    assert sparse.issparse(chunk.X) and chunk.X.toarray().tolist() == [[9, 5, 0, 7]]
