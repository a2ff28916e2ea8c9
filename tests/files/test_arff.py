"""ARFF. The expected values are those that Weka 3.6 reads, unless a test says otherwise."""

import datetime as dt
import gzip

import pytest

HEAD = "@relation r\n@attribute a numeric\n@attribute c {x,y}\n@data\n"
MIXED = """% comment
@RELATION r
@attribute 'a b' integer
@attribute\tcolour {red, 'dark blue'}
@attribute seen date "dd/MM/yyyy"
@attribute class {1, 2}
@data
1.5, red, 01/02/2024, 1
?, 'dark blue', ?, 2
3, red, ?, ?
"""
SPARSE = """@relation r
@attribute a real
@attribute w {0,1}
@attribute c {no,yes}
@data
{0 2.5,2 yes}
{}
{0 ?,1 1}
"""


def one_attribute(kind, *values):
    return HEAD.replace("numeric", kind) + "".join(f"{value},x\n" for value in values)


def test_every_type(files):
    expected = [[1.5, "red", dt.datetime(2024, 2, 1), "1"], [None, "dark blue", None, "2"]]
    assert files.rows(MIXED) == files.rows(gzip.compress(MIXED.encode())) == expected


@pytest.mark.parametrize(
    "content",
    [
        HEAD + "1,x % note\n%\n2,y%note\n%",
        HEAD + "1 x\n2\ty\n",
        HEAD + "1,x,\n,2,,y,,\n",
        HEAD + "'1',\"x\"\n2,y\n\x1a",
        HEAD + "1,x,{1}\n2,y, {1.0}\n",
        HEAD + "{0 1}\n2,y\n",
        HEAD + "1,x\n{0 2, 1 y,}\n",
        HEAD.replace("numeric", "REAL[0,1] % cm").replace(" {", "{") + "1,x\n2,y\n",
        HEAD.replace("numeric", "integer (1, 10)").replace("x,y", " x y, ") + "1,x\n2,y\n",
        "\ufeff" + (HEAD + "1,x\n2,y\n").replace("\n", "\r\n"),
    ],
)
def test_spellings_of_one_table(files, content):
    assert files.rows(content) == [[1, "x"], [2, "y"]]
    assert files.apply(files.train(content), content, chunk_cells=1) == [[1], [2]]


@pytest.mark.parametrize(
    ("kind", "written", "expected"),
    [
        ("real", ["1e3", "+.5", "1.5f", "NaN", "-Infinity"], [1000, 0.5, 1.5, None, -float("inf")]),
        (
            "string",
            [r"'it\'s'", r"'50\% off'", r"'a\nb'", "'?'", "?"],
            ["it's", "50% off", "a\nb", "?", None],
        ),
        ("{ t}", ["t", "?"], ["t", None]),  # as in Weka's supermarket.arff
        ("{NA,na,007,7}", ["NA", "na", "007", "7"], ["NA", "na", "007", "7"]),
        (r"{'\'(-inf-5]\'',<=50K}", [r"'\'(-inf-5]\''", "<=50K"], ["'(-inf-5]'", "<=50K"]),
    ],
)
def test_values(files, kind, written, expected):
    assert [row[0] for row in files.rows(one_attribute(kind, *written))] == expected


@pytest.mark.parametrize(
    ("pattern", "written", "expected"),
    [
        ("", "2001-04-03T12:12:12", "2001-04-03 12:12:12"),
        ("yyyy-MM-dd HH:mm:ss", "2001-4-3 1:2:3", "2001-04-03 01:02:03"),
        ("MM/dd/yy", "01/02/03", "2003-01-02"),
        ("dd-MMM-yyyy", "3-april-2001", "2001-04-03"),
        ("EEE, d MMM yyyy HH:mm:ss Z", "Wed, 4 Jul 2001 12:08:56 -0700", "2001-07-04 19:08:56"),
        ("yyyy-MM-dd'T'HH:mm:ss.SSSXXX", "2001-07-04T12:08:56.235Z", "2001-07-04 12:08:56.235"),
        ("yyyy.MM.dd G HH:mm z", "2001.07.04 AD 12:08 PDT", "2001-07-04 19:08"),
        ("yyMMddHHmmssZ", "010704120856+0200", "2001-07-04 10:08:56"),
        ("h:mm a", "12:08 AM", "1970-01-01 00:08"),
        ("yyyy-MM-dd kk:mm", "2001-07-04 24:00", "2001-07-04"),
        ("dd.MM.yyyy HH:mm:ss", "04.07.2001 10:24:30", "2001-07-04 10:24:30"),
        ("K:mm a", "0:08 PM", "1970-01-01 12:08"),
        ("HH:mm:ss.S", "10:00:00.5", "1970-01-01 10:00:00.005"),
        ("Hmm", "130", "1970-01-01 01:30"),
        ("yyyy-DDD", "2001-185", "2001-07-04"),
        ("yyyy", "2001", "2001-01-01"),
    ],
)
def test_java_date_letters(files, pattern, written, expected):
    content = one_attribute(f'date "{pattern}"' if pattern else "date", f'"{written}"')
    assert files.rows(content) == [[dt.datetime.fromisoformat(expected), "x"]]


def test_two_digit_years_are_settled_as_in_any_text(files):
    content = one_attribute("date MM/dd/yy", "01/02/60", "01/02/75")
    assert "--first-year" in files.refusal(content)
    assert [row[0].year for row in files.rows(content, first_year=1930)] == [1960, 1975]


def test_sparse_rows_stay_sparse(files):
    data = files.train(SPARSE)
    assert (data.X.format, data.X.nnz, data.categorical.tolist()) == ("csr", 3, [False, True])
    assert files.rows(SPARSE) == [[2.5, 0, "yes"], [0, 0, "no"], [None, 1, "no"]]
    assert files.rows(SPARSE, target="w")[0] == [2.5, "yes", 0]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (HEAD + "1,X\n", "line 5: 'X' in column 'c' is not among its declared values"),
        (HEAD + "one,x\n", "line 5: 'one' in column 'a' is not a number"),
        (HEAD + "1,x\n2", "line 6 has 1 values, not 2"),
        (HEAD + "1,'x\n", "line 5 opens a quote"),
        (HEAD + "{0 1, 2 x}\n", "indices from 0 to 1"),
        (HEAD + "1,x,{2}\n", "line 5 has a row weight"),
        (HEAD + "1,x,{two}\n", "row weight 'two'"),
        (HEAD[:-6], "no @data line"),
        (one_attribute("relational"), "is relational"),
        (one_attribute("date yyyy-MM-dd", "2001-02-30"), "line 5: '2001-02-30'"),
        (one_attribute("date YYYY-ww"), "counts weeks"),
    ],
)
def test_refusals(files, content, expected):
    assert expected in files.refusal(content)
