import datetime as dt
import random

import pytest

from gpuami.files.dates import to_dates
from gpuami.files.numerals import to_number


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
        ["1st", "2nd", "3rd"],
        ["1.2.10", "1.3.11"],
        ["192.168.100.200", "10.0.0.1"],
    ],
)
def test_text_that_has_digits_is_text(files, cells):
    assert column(files, *cells) == cells


def test_numbers_with_units(files):
    assert "'$1.50' in column 'v' is a number with a unit" in files.refusal(table("$1.50", "$20"))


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

    trained = files.train(table("New York", "Oslo"))
    with pytest.raises(ValueError, match="'OSLO' in column 'v' differs from the model's 'Oslo'"):
        files.apply(trained, table("OSLO"))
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
def test_dates_agree_with_strptime(form, order):
    rng = random.Random(form)
    zone = dt.timezone(dt.timedelta(hours=-5.5))
    texts = [dt.datetime.fromtimestamp(rng.uniform(0, 3e9), zone).strftime(form) for _ in range(200)]
    parsed = [dt.datetime.strptime(text, form) for text in texts]
    expected = [time.astimezone(dt.UTC).replace(tzinfo=None) if time.tzinfo else time for time in parsed]
    assert to_dates(texts, order).tolist() == expected


def test_numbers_agree_with_float():
    rng = random.Random(0)
    for _ in range(3000):
        number = rng.gauss(0, 1) * 10 ** rng.randint(-8, 12)
        text = format(number, rng.choice(["", "e", ",.2f", ",.0f", "+.3f"]))
        expected = float(text.replace(",", ""))
        assert to_number(text, ".") == to_number(text.translate(str.maketrans(".,", ",.")), ",") == expected
        noise = "".join(rng.choices("019.e+-", k=rng.randint(0, 5)))
        try:
            assert to_number(noise) == float(noise)
        except ValueError:
            assert to_number(noise) is None
