import datetime as dt
import random
import re

import pytest

from gpuami.files.text.numerals import to_number


def table(*cells):
    return "v,class\n" + "".join(f'"{cell}",x\n' for cell in cells)


def column(files, *cells, **options):
    return [row[0] for row in files.rows(table(*cells), **options)]


def test_markers_are_gaps_among_numbers_and_categories_among_words(files):
    assert column(files, 1, "NA", "?", "", "null", "-inf") == [1, None, None, None, None, float("-inf")]
    assert column(files, "x,y", "None", "NA", "DE", "?") == ["x,y", "None", "NA", "DE", None]
    assert files.rows("n,t,class\nNA,NA,x\n1,DE,y\n2,,y\n") == [
        [None, "NA", "x"],
        [1, "DE", "y"],
        [2, None, "y"],
    ]
    assert column(files, 1, "-999.0", "lost", missing=("-999", "lost")) == [1, None, None]


def test_a_stray_word_among_numbers(files):
    cells = [*range(20), "twelve"]
    assert "line 22: 'twelve' in column 'v' is not a number" in files.refusal(table(*cells))
    assert column(files, *cells, missing="twelve") == [*range(20), None]
    assert column(files, *cells, categorical="V") == list(map(str, cells))


@pytest.mark.parametrize(
    "cells",
    [
        ["2", "3", "4", "5more"] * 5,
        [*map(str, range(100, 130)), *(f"PC {i}" for i in range(10))],
        ["(1)", "(2)", "4-"],
        ["2012-13", "2013-14"],
        ["1st", "2nd", "3rd"],
        ["1.2.10", "1.3.11"],
        ["192.168.100.200", "10.0.0.1"],
        *([f"{i}{end}" for i in range(690, 710)] for end in ("xx", "A", "b", "XX", ".0x", "th")),
    ],
)
def test_text_that_has_digits_is_text(files, cells):
    assert column(files, *cells) == cells


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["$1.50", "-$20", "$-3", "($1,200.25)", "$ (4)", "7"], [1.5, -20, -3, -1200.25, -4, 7]),
        (["1 200,50 €", "-3,00\u00a0€"], [1200.5, -3]),
        (["12.50", "(3.25)", "4.75-", "#DIV/0!"], [12.5, -3.25, -4.75, None]),
        (["68.8%", "-7 %", "0", ""], [0.688, -0.07, 0, None]),
        (["12,34,567", "999"], [1234567, 999]),
    ],
)
def test_numbers_as_spreadsheets_format_them(files, cells, expected):
    assert column(files, *cells) == expected
    applied = files.apply(files.train(table(*cells[:1] * 2)), table(*cells))
    assert applied == [[-9 if value is None else value] for value in expected]


@pytest.mark.parametrize("cell", ["1.5 kg", "1.5 km/h", "1 200.5 litres", "USD 1.50", "R$ 1.50", "1.5°C"])
def test_numbers_with_units(files, cell):
    assert f"{cell!r} in column 'v' is a number with a unit" in files.refusal(table(cell, cell))


@pytest.mark.parametrize("unit", [" months", "kg", "cm", "°"])
def test_whole_numbers_with_units(files, unit):
    cells = [f"{i}{unit}" for i in range(20)]
    assert "is a number with a unit" in files.refusal(table(*cells))
    assert column(files, *cells, categorical="v") == cells


@pytest.mark.parametrize("cells", [["$5", "€6"], ["5%", "7"]])
def test_units_are_not_mixed(files, cells):
    assert f"line 3: {cells[1]!r} in column 'v' has another unit" in files.refusal(table(*cells))
    assert column(files, *cells, categorical=1) == cells


def test_categorical_codes_keep_what_their_values_would_lose(files):
    assert column(files, 1, 2, categorical=1) == [1, 2]
    assert column(files, "007", "12", categorical=1) == ["007", "12"]
    assert column(files, "1.1", "1.10", categorical=1) == ["1.1", "1.10"]


def test_truth_values(files):
    assert column(files, "TRUE", "false", "") == [True, False, None]
    assert files.apply(files.train(table("True", "False")), table("true", 0, "")) == [[1], [0], [-9]]


def test_similar_categories(files):
    cells = ["New York", "newyork", "New York", "Oslo"]
    assert "line 3: 'newyork' in column 'v' differs from 'New York'" in files.refusal(table(*cells))
    assert column(files, *cells, similar="keep") == cells
    assert column(files, *cells, similar="merge") == ["New York"] * 3 + ["Oslo"]
    free_text = [*cells, *(f"town {i}" for i in range(300))]
    assert column(files, *free_text) == free_text
    for n_titles in 40, 300:
        titles = ["Fox Man, The", "Foxman, The", *(f"Film {i}" for i in range(n_titles))] * 10
        assert column(files, *titles) == titles
    towns = [f"town {i}" for i in range(100)]
    assert "differs from 'town 0'" in files.refusal(table(*towns, *map(str.upper, towns[:10])))

    trained = files.train(table("New York", "Oslo"))
    assert files.apply(trained, table("OSLO")) == [[-1]]
    assert files.apply(trained, table("OSLO"), similar="merge") == [[1]]
    assert files.apply(trained, table("OSLO"), similar="keep") == [[-1]]


def test_day_against_month(files):
    assert "--date-order dmy or --date-order mdy" in files.refusal(table("01/02/2024"))
    assert column(files, "01/02/2024", date_order="mdy") == [dt.datetime(2024, 1, 2)]
    assert column(files, "01/02/2024", "13/02/2024")[0] == dt.datetime(2024, 2, 1)
    assert "--date-order" in files.refusal(table("13/02/2024", "02/13/2024"))
    assert "--date-order" in files.refusal(table("24-01-31", "24-02-28"))
    assert "line 4: 'soon' in column 'v' is not a date" in files.refusal(
        table("2024-01-01", "2024-01-02", "soon")
    )


def test_the_date_order_holds_across_chunks(files):
    trained = files.train(table("2024-01-01"))
    assert files.apply(trained, table("13/01/1970", "02/01/1970"), chunk_cells=1) == [[12 * 86400], [86400]]
    with pytest.raises(ValueError, match="line 3: '01/13/1970'"):
        files.apply(trained, table("13/01/1970", "01/13/1970"), chunk_cells=1)


@pytest.mark.parametrize(
    ("form", "order"),
    [
        *((form, "ymd") for form in ["%Y-%m-%d", "%Y/%m/%d %H:%M", "%Y-%m-%dT%H:%M:%S.%f%z", "%y-%m-%d"]),
        *(
            (form, "dmy")
            for form in ["%d/%m/%Y", "%d.%m.%y", "%d %b %Y", "%d-%b-%y", "%a, %d %B %Y %H:%M:%S %z"]
        ),
        *((form, "mdy") for form in ["%m/%d/%y", "%m-%d-%Y %I:%M %p", "%B %d, %Y"]),
    ],
)
def test_dates_agree_with_strptime(files, form, order):
    rng = random.Random(form)
    zone = dt.timezone(dt.timedelta(hours=-5.5))
    texts = [dt.datetime.fromtimestamp(rng.uniform(0, 3e9), zone).strftime(form) for _ in range(200)]
    parsed = [dt.datetime.strptime(text, form) for text in texts]
    expected = [time.astimezone(dt.UTC).replace(tzinfo=None) if time.tzinfo else time for time in parsed]
    assert column(files, *texts, date_order=order, first_year=1969) == expected


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["9999-12-31", "31 Dec 9999"], "9999-12-31"),
        (["2023-02", "02/2023", "Feb 2023", "February 2023"], "2023-02-01"),
        (["2023-Feb-05", "2023. 02. 05.", "2023年2月5日", "Feb 5, 23"], "2023-02-05"),
        (["Sun Feb  5 14:00:00 2023", "Sun Feb 05 09:00:00 EST 2023", "20230205T140000Z"], "2023-02-05 14"),
        (["05FEB2023:14:00:00", "2023-02-05 2 PM", "2023-02-05 15:00 CET"], "2023-02-05 14"),
        (["2023-02-05 14:00:00,250", "2023-02-05 16:00:00.25 GMT+0200"], "2023-02-05 14:00:00.25"),
    ],
)
def test_more_spellings_of_dates(files, texts, expected):
    assert column(files, *texts) == [dt.datetime.fromisoformat(expected)] * len(texts)


def test_numbers_agree_with_float():
    rng = random.Random(0)
    for _ in range(3000):
        number = rng.gauss(0, 1) * 10 ** rng.randint(-8, 12)
        text = format(number, rng.choice(["", "e", ",.2f", ",.0f", "+.3f"]))
        expected = float(text.replace(",", ""))
        assert to_number(text, ".") == to_number(text.translate(str.maketrans(".,", ",.")), ",") == expected
        noise = "".join(rng.choices("019.e+-", k=rng.randint(0, 5)))
        if re.fullmatch(r"\d\.\d\d-", noise):  # as ledgers write a negative amount
            assert to_number(noise) == -float(noise[:-1])
            continue
        try:
            assert to_number(noise) == float(noise)
        except ValueError:
            assert to_number(noise) is None
