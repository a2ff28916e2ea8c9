import bz2
import csv
import gzip
import io
import lzma
import random
import subprocess
import sys
import zipfile
from functools import partial

import numpy as np
import pyarrow as pa
import pytest

from gpuami.files.formats import delimited
from gpuami.files.options import ReadOptions
from gpuami.files.reading import read_training
from gpuami.files.text import lines as text

CLEAN = "size,city,class\n1.5,Oslo,a\n2,Zürich,b\n1234.25,Oslo,a\n"
ROWS = [[1.5, "Oslo", "a"], [2, "Zürich", "b"], [1234.25, "Oslo", "a"]]
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


def zipped(*members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for i, member in enumerate(members):
            archive.writestr(f"{i}.csv", member)
    return buffer.getvalue()


COMPRESSORS = [
    gzip.compress,
    bz2.compress,
    lzma.compress,
    zipped,
    partial(pa.compress, codec="zstd", asbytes=True),
]
SAVED = {
    "clean": CLEAN,
    "decimal commas": EUROPEAN,
    "thousands points": EUROPEAN.replace("1234", "1.234"),
    "thousands spaces": EUROPEAN.replace("1234", "1\u00a0234"),
    "thousands commas": CLEAN.replace("1234.25", '"1,234.25"'),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "runs of spaces": CLEAN.replace(",", "   ").replace("\n", " \n "),
    "spaces after commas": CLEAN.replace(",", ", "),
    "spaces before quotes": CLEAN.replace("Oslo", ' "Oslo"'),
    "byte-order mark": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "blank lines": CLEAN.replace("\n", "\n\n  \n"),
    "bare delimiters": CLEAN.replace("\n", "\n,,\n"),
    "trailing delimiter": CLEAN.replace("\n", ",\n"),
    "trailing delimiter in data only": CLEAN.replace("a\n", "a,\n").replace("b\n", "b,\n"),
    "trailing delimiter in the header only": CLEAN.replace("class", "class,"),
    "title": "Survey of 2024\n\n" + CLEAN,
    "padded titles": "Exported,2024-01-01,\nBy,me,\n,,\n" + CLEAN,
    "excel hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "decomposed accents": CLEAN.replace("ü", "u\u0308"),
    "row numbers": ",size,city,class\n0,1.5,Oslo,a\n1,2,Zürich,b\n2,1234.25,Oslo,a\n",
    "row numbers saved twice": (
        ",Unnamed: 0,size,city,class\n0,0,1.5,Oslo,a\n1,1,2,Zürich,b\n2,2,1234.25,Oslo,a\n"
    ),
    "money": EUROPEAN.replace(";O", " €;O").replace(";Z", " €;Z").replace("1234", "1.234"),
    "row names as R writes them": 'size city class\n"1" 1.5 Oslo a\n"2" 2 Zürich b\n"3" 1234.25 Oslo a\n',
}


@pytest.mark.parametrize("form", SAVED)
def test_files_as_people_save_them(files, form):
    data = files.train(SAVED[form])
    assert (data.names, data.target, data.n_unlabelled) == (["size", "city"], "class", 0)
    assert files.rows(SAVED[form]) == ROWS
    assert files.apply(data, SAVED[form])[-1] == [1234.25, 0]


@pytest.mark.parametrize("compress", COMPRESSORS)
def test_compression_is_told_by_content(files, compress):
    whole = compress(CLEAN.encode())
    assert files.rows(whole) == ROWS
    assert "not a readable compressed file" in files.refusal(whole[:-12])


def test_a_file_that_a_browser_unpacked_keeps_its_name(files):
    assert files.rows(files.write(CLEAN, "data.csv.gz")) == ROWS


def test_blocks_may_end_anywhere(files, monkeypatch):
    monkeypatch.setattr(text, "HEAD_LINES", 12)
    monkeypatch.setattr(text, "_BLOCK_CHARACTERS", 1)
    rows = [["007", '5" pipe', "p"], ["NA", "two\n\nlines", "q"]] * 6 + [
        ["x7", '"a",\n', "p"],
        ["x8", "b", "q"],
    ] * 6
    content = "code,item,y\n" + '007,5" pipe,p\nNA,"two\n\nlines",q\n' * 6 + 'x7,"""a"",\n",p\nx8,b,q\n' * 6
    assert files.rows(content) == [[code, item.strip(), y] for code, item, y in rows]
    assert "line 44 opens a quote" in files.refusal(content + 'x9,"open,p\nx9,b,q\n')


def test_standard_input(monkeypatch):
    stdin = io.TextIOWrapper(io.BytesIO(gzip.compress(CLEAN.encode())))
    monkeypatch.setattr(sys, "stdin", stdin)
    data = read_training("-")
    assert data.y.tolist() == ["a", "b", "a"]
    assert data.summary == (
        "Read 3 rows x 2 columns from standard input; 2 classes in column 'class'\n1 categorical: 'city'"
    )
    assert not stdin.closed


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_encoding_is_never_guessed(files, encoding):
    assert "--encoding" in files.refusal(CLEAN.encode(encoding))
    assert files.rows(CLEAN.encode(encoding), encoding=encoding) == ROWS


@pytest.mark.parametrize(
    ("content", "names", "n_rows"),
    [
        ("1,x,a\n2,y,b\n", ["column 1", "column 2"], 2),
        ("|junk\n1, x, a\n2, y, b\n", ["column 1", "column 2"], 2),
        ("1,,\n2,y,b\n3,y,a\n", ["column 1", "column 2"], 2),
        ("0,1,2\n5,3,1\n7,2,0\n", ["0", "1"], 2),
        (",0,1,2\n0,0.5,3,1\n1,7,2,0\n", ["0", "1"], 2),
        ("2019,2020,class\n5,3,a\n7,2,b\n", ["2019", "2020"], 2),
        ("red,big,yes\nred,small,no\nblue,big,yes\n", ["column 1", "column 2"], 3),
        ("red,big,yes\nblue,small,no\n" * 9, ["column 1", "column 2"], 18),
        ("colour,size,ok\nred,small,no\nblue,big,yes\n", ["colour", "size"], 2),
    ],
)
def test_header_detection(files, content, names, n_rows):
    data = files.train(content)
    assert (data.names, len(data.y)) == (names, n_rows)


def test_row_numbers_are_no_feature_beside_another_id(files):
    data = files.train(",name,size,class\n0,p,1,a\n1,q,2,b\n", id="name")
    assert (data.names, data.ids.tolist()) == (["size"], ["p", "q"])


@pytest.mark.parametrize("delimiter", ",; ")
def test_r_quotes_text_but_not_its_gaps(files, delimiter):
    content = '"","n","code","ok","y"\n"1",1,"NA",TRUE,"a"\n"2",NA,NA,NA,"b"\n"3",3,"DE",FALSE,NA\n'
    content += '"4",4,"DE",FALSE,"a"\n'
    content = content.replace(",", delimiter)
    assert files.rows(content) == [[1, "NA", True, "a"], [None, None, None, "b"], [4, "DE", False, "a"]]
    assert files.train(content).n_unlabelled == 1
    assert [row[1] for row in files.apply(files.train(content), content, chunk_cells=1)] == [1, -9, 0, 0]
    assert files.rows('"code","y"\nNA,a\nDE,b\n') == [["NA", "a"], ["DE", "b"]]


def test_a_doubtful_header_is_asked_about(files):
    content = "x,7,3\n1,5,0\n2,6,1\n"
    assert "--header or --no-header" in files.refusal(content)
    assert files.train(content, header=True).names == ["x", "7"]


@pytest.mark.parametrize("option", ["id", "groups", "ignore", "weight", "frequency"])
def test_a_name_in_any_option_shows_the_header(files, option):
    assert files.train("x,7,3\n1,5,0\n2,6,1\n", **{option: "x"}).names == ["7"]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("", "is empty"),
        ("\n \n", "is empty"),
        ("a,b,class\n", "no data rows"),
        (b"\x00\x01\x02\x03" * 9, "NUL"),
        (CLEAN + "3,Os", "line 5 ('3,Os') has 2 cells, not 3"),
        (CLEAN + '3,"Oslo,a\n4,Oslo,b\n', "line 5 opens a quote"),
        (CLEAN + '3,Oslo,"a\n', "line 5 opens a quote"),
        (CLEAN.replace("2,Z", "2,5,Z"), "line 3 ('2,5,Zürich,b') has 4 cells"),
        (CLEAN.replace("1.5", "1,5"), "line 2 ('1,5,Oslo,a') has 4 cells"),
        (CLEAN.replace("1.5", "1,5").replace("2,Zürich,b", "2"), "line 2 ('1,5,Oslo,a') has 4 cells"),
        ("1,2\n3,4,a\n5,6,b\n7,8,a\n", "line 1 ('1,2') has 2 cells"),
        ("a,b,c\n1,2,0\n3,4,1\n5,5,1\nTotal,11,2\n", "line 5 is a row of totals"),
        ("a;b\n1,234;x\n2,500;y\n", "--decimal"),
        ("a;b\n1.234;x\n999;y\n", "--decimal"),
        ("a,b\n" + "1,x\n" * 1200 + '"1,234",y\n', "line 1202: '1,234' in column 'a'"),
        ("a,a,class\n1,2,x\n", "columns 1 and 2 are both named 'a'; rename one, or give --number-repeats"),
        ("city,class\nOslo,a\nRome,b\n" * 2, "line 4 repeats the header"),
        ("class\na\nb\n", "no column is left"),
        (zipped(CLEAN, CLEAN), "holds 2 files"),
    ],
    ids=lambda value: repr(value[:20]) if isinstance(value, str) else "bytes",
)
def test_bad_files_get_one_line(files, content, expected):
    message = files.refusal(content)
    assert expected in message
    assert message.startswith(str(files.folder))


def test_options_settle_the_layout(files):
    assert files.rows("a;b\n1,234;x\n", decimal=",") == [[1.234, "x"]]
    assert files.rows("a;b\n1,234;x\n", decimal=".") == [[1234, "x"]]
    assert files.rows("p:q\nr:s\na:b\n1:x\n", delimiter=":", skip_rows=2) == [[1, "x"]]
    assert files.train("a,a,a.2,class\n1,2,3,x\n", number_repeats=True).names == ["a", "a.3", "a.2"]


@pytest.mark.parametrize(
    "options",
    [{"decimal": ";"}, {"delimiter": "::"}, {"encoding": "hex"}, {"skip_rows": -1}, {"labels": "-"}],
)
def test_bad_options_are_named(options):
    with pytest.raises(ValueError, match="--" + next(iter(options)).replace("_", "-")):
        ReadOptions(**options)


def test_what_is_not_a_file(files):
    with pytest.raises(ValueError, match="this folder has no Parquet files"):
        read_training(files.folder)
    with pytest.raises(FileNotFoundError, match="breast-cancer"):
        read_training("irsi")


def test_line_limit(files, monkeypatch):
    monkeypatch.setattr(text, "MAX_LINE", 100)
    assert "limit of 100 characters" in files.refusal("1," * 100)


def test_what_the_first_lines_did_not_show(files):
    start = "a,b,c,class\n" + "1,2,,x\n" * 1500
    rows = files.rows(start + "2.5,NA,True,y\n3000000000,n/a,FALSE,x\n")
    assert rows[-3:] == [[1, 2, None, "x"], [2.5, None, True, "y"], [3e9, None, False, "x"]]
    assert files.rows("a,class\n" + "1,x\n" * 1500 + "2.5,y\n")[-1] == [2.5, "y"]


def test_every_block_keeps_the_spelling_of_a_column_that_has_words_late(files, monkeypatch):
    monkeypatch.setattr(text, "HEAD_LINES", 12)
    monkeypatch.setattr(text, "_BLOCK_CHARACTERS", 1)
    codes = ["007"] * 12 + ["1.50", "TRUE", *"abcdefgh"]
    assert files.rows("code,y\n" + "".join(f"{code},p\n" for code in codes)) == [[c, "p"] for c in codes]


@pytest.mark.parametrize("gap", ["", "NA", "n/a"])
@pytest.mark.parametrize("label", ["NA", "p,,q"])
def test_wide_numbers_with_gaps_that_start_late(files, gap, label):
    rng = np.random.default_rng(0)
    X = rng.integers(0, 3, (1020, 130)).astype(float)
    X[1010:][rng.random((10, 130)) < 0.3] = np.nan
    y = [label, "z"] * 510
    cells = np.where(np.isnan(X), gap, np.nan_to_num(X).astype(int).astype(str)).tolist()
    data = files.train("".join(",".join(row) + f',"{c}"\n' for row, c in zip(cells, y, strict=True)))
    np.testing.assert_array_equal(data.X, X)
    assert data.y.tolist() == y


def test_wide_genotypes_stay_one_byte_each(files):
    X = np.random.default_rng(0).integers(0, 3, (6, 200))
    content = "".join(f" id{i}  {' '.join(map(str, row))} x\n" for i, row in enumerate(X))
    data = files.train(content, id=1)
    assert (data.X.dtype, data.X.tolist(), data.ids[-1]) == (np.int8, X.tolist(), "id5")
    assert "line 7" in files.refusal(content + content[:99], id=1)


@pytest.mark.parametrize("wide", [delimited.WIDE, 2])
@pytest.mark.parametrize("seed", range(50))
def test_random_tables_come_back_whole_and_in_any_chunks(files, monkeypatch, seed, wide):
    monkeypatch.setattr(delimited, "WIDE", wide)
    rng = random.Random(seed)
    delimiter, decimal = rng.choice([",.", ";.", ";,", "\t.", "\t,", "|."])
    words = ["x,y", "None", "NA", 'a "b"', "O'Neil", "two\nlines", "p;q", "é", "tab\there"]
    words = rng.sample(words, rng.choice([1, 2, 9]))
    makers = [
        lambda: rng.randint(-99, 99),
        lambda: rng.gauss(0, 1) * 10 ** rng.randint(-20, 20),
        lambda: rng.choice(words),
    ]
    kinds = [1, *rng.choices(range(3), k=rng.randint(0, 4))]
    gaps = rng.choice([0, 0.2])
    rows = [
        [None if rng.random() < gaps else makers[k]() for k in kinds] + [rng.choice("ab")] for _ in range(12)
    ]
    rows[0][:-1] = [[1, 0.5, "word"][k] for k in kinds]
    out = io.StringIO()
    quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    writer = csv.writer(out, delimiter=delimiter, quoting=quoting, lineterminator=rng.choice(["\n", "\r\n"]))
    writer.writerow([f"c{j}" for j in range(len(kinds) + 1)])
    writer.writerows(
        [repr(v).replace(".", decimal) if isinstance(v, float) else v for v in row] for row in rows
    )

    assert files.rows(out.getvalue()) == rows
    data = files.train(out.getvalue())
    expected = np.nan_to_num(data.learn()[1].astype(float), nan=-9).tolist()
    assert files.apply(data, out.getvalue(), chunk_cells=rng.choice([1, 30, 10**6])) == expected


def test_plain_csv_imports_no_other_library(files):
    code = (
        "import sys, pandas; before = set(sys.modules)\n"
        "from gpuami.files.reading import read_training; read_training(sys.argv[1])\n"
        "print(*{name.partition('.')[0] for name in set(sys.modules) - before})"
    )
    run = subprocess.run(
        [sys.executable, "-c", code, files.write(CLEAN)], capture_output=True, text=True, check=True
    )
    assert not {"sklearn", "scipy", "numba", "arff", "python_calamine", "bed_reader"} & set(
        run.stdout.split()
    )
