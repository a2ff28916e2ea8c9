import numpy as np
import pandas as pd
import pytest

from gpuami.files.options import ReadOptions
from gpuami.files.reading import read_for_model, read_training

N = 12
NAMES = [f"pt-{i:02}" for i in range(N)]
SHUFFLED = [7, 2, 9, 0, 11, 4, 1, 10, 5, 8, 3, 6]
DATA = pd.DataFrame({"dose": np.arange(N) + 0.5, "age": 40 + np.arange(N) % 3})
LABELS = pd.DataFrame({"kind": np.arange(N) % 5})  # so that a row's dose shows its label
RIGHT = [str(i % 5) for i in range(N)]


def with_first(frame, name, values):
    return pd.concat([pd.DataFrame({name: values}), frame], axis=1)


@pytest.fixture
def read(files):
    def read(data, labels, how="train", **options):
        path = files.write(labels if isinstance(labels, str) else labels.to_csv(index=False), "labels.csv")
        return getattr(files, how)(data.to_csv(index=False), labels=str(path), **options)

    return read


@pytest.mark.parametrize(
    ("here", "there", "ids", "options"),
    [
        ("patient", "patient", NAMES, {}),
        ("Patient", "PATIENT", NAMES, {"ignore": "patient"}),
        ("no", "no", range(500, 500 + N), {}),
        ("no", "no", range(N), {}),
        ("code", "code", [f"{i:04}" for i in range(N)], {}),
        ("", "patient", NAMES, {}),
        ("", "patient", NAMES, {"id": "patient"}),
        ("", "", range(N), {}),
        ("", "", range(100, 100 + N), {}),
        ("who", "", NAMES, {"id": "who"}),
        ("who", "person", range(1, N + 1), {"id": "who"}),
    ],
)
def test_rows_are_matched_by_id(read, here, there, ids, options):
    data, labels = with_first(DATA, here, ids), with_first(LABELS, there, ids)
    found = read(data, labels.iloc[SHUFFLED], **options)
    assert (found.names, found.y.tolist()) == (["dose", "age"], RIGHT)
    assert found.ids.tolist() == list(map(str, ids)) and "matched the labels by id" in found.summary
    assert read(data.iloc[SHUFFLED[:9]], labels, **options).y.tolist() == [RIGHT[i] for i in SHUFFLED[:9]]


def test_a_shared_column_wins_over_row_numbers(read):
    labels = LABELS.assign(patient=NAMES).iloc[SHUFFLED].reset_index(drop=True)
    found = read(with_first(DATA.assign(patient=NAMES), "", range(N)), with_first(labels, "", range(N)))
    assert (found.names, found.y.tolist(), found.id_name) == (["dose", "age"], RIGHT, "patient")
    assert "left out the unnamed column 1" in found.summary


def test_ids_may_be_in_any_column(read):
    labels = LABELS.assign(sex="f", site="x", subject=NAMES)[["sex", "site", "subject", "kind"]]
    assert read(with_first(DATA, "", NAMES), labels.iloc[SHUFFLED], target="kind").y.tolist() == RIGHT


@pytest.mark.parametrize(
    ("here", "there"),
    [
        (("", range(N)), ("patient", NAMES)),
        (("", range(N)), ("patient", [1000, 3, 77, *range(2000, 1997 + N)])),
        (("", NAMES), ("", range(1, N + 1))),
        (("", range(N)), ("", range(1, N + 1))),
        (("height", np.arange(N) / 7), ("patient", NAMES)),
        (("batch", ["a", "b"] * 6), ("batch", ["a", "b"] * 6)),
        (("who", NAMES), ("patient", NAMES)),
    ],
)
def test_order_is_used_where_a_file_has_no_ids(read, here, there):
    found = read(with_first(DATA, *here), with_first(LABELS, *there), target="kind")
    assert found.y.tolist() == RIGHT and "in order" in found.summary


@pytest.mark.parametrize(
    ("ids", "others", "examples"),
    [
        ([name.replace("-", ".") for name in NAMES], NAMES, ("'pt.00'", "'pt-00'")),
        ([*NAMES[:-1], "PT.11"], NAMES, ("'PT.11'", "'pt-11'")),
        ([f"{i:02}" for i in range(5, N + 5)], range(5, N + 5), ("'05'", "'5'")),
        ([f"cell{i}" for i in range(N)], NAMES, ("'cell0'", "'pt-07'")),
        (range(100, 100 + N), range(200, 200 + N), ("'100'", "'207'")),
        (range(N), range(1, N + 1), ("'0'", "'12'")),
    ],
)
def test_ids_that_differ_are_refused(read, ids, others, examples):
    data, labels = with_first(DATA, "", ids), with_first(LABELS, "patient", others).iloc[SHUFFLED]
    message = read(data, labels, "refusal")
    assert "ids do not match" in message and "--labels-in-order" in message
    assert all(example in message for example in examples)
    assert read(data, labels, labels_in_order=True).y.tolist() == [RIGHT[i] for i in SHUFFLED]


@pytest.mark.parametrize("ids", [NAMES, range(300, 300 + N)])
def test_ids_under_two_names_are_not_passed_over(read, ids):
    data, labels = with_first(DATA, "who", ids), with_first(LABELS, "patient", ids).iloc[SHUFFLED]
    assert "give --id 'who'" in read(data, labels, "refusal")


def test_each_file_may_have_rows_that_the_other_lacks(read):
    data, labels = with_first(DATA, "id", [None, *NAMES[1:]]), with_first(LABELS, "id", [None, *NAMES[1:]])
    found = read(data[:10], labels.drop([3, 4]))
    assert (found.ids.tolist(), found.n_unlabelled) == ([*NAMES[1:3], *NAMES[5:10]], 3)
    assert "found no label for 'pt-03', 'pt-04'; 2 labels have no row" in found.summary


def test_repeated_ids(read):
    visits = [0, 0, 1, 2, 2, 3]
    data, labels = with_first(DATA, "id", NAMES).iloc[visits], with_first(LABELS, "id", NAMES)
    assert read(data, labels).y.tolist() == read(data, labels.iloc[visits]).y.tolist() == list("001223")
    assert "has the id 'pt-02' twice" in read(data, labels.iloc[visits[::-1]], "refusal")


def test_a_first_row_with_a_known_id_is_no_header(read):
    data = with_first(DATA[:3], "", list("pqr"))
    assert read(data, "r,low\nq,mid\np,high\n").y.tolist() == ["high", "mid", "low"]


def test_groups_from_the_file_of_labels(read):
    labels = with_first(LABELS, "id", NAMES).assign(site=list("aabbccddeeff")).iloc[SHUFFLED]
    found = read(with_first(DATA, "id", NAMES), labels, groups="site")
    assert (found.y.tolist(), found.groups.tolist()) == (RIGHT, list("aabbccddeeff"))
    assert "--groups 'ward' is no column of this file or of" in read(DATA, labels, "refusal", groups="ward")


def test_typed_files_match_text(files):
    ids = [2**60 + i for i in range(N)]
    with_first(LABELS, "id", ids).iloc[SHUFFLED[1:]].to_parquet(
        path := files.folder / "y.parquet", index=False
    )
    found = files.train(with_first(DATA, "id", ids).to_csv(index=False), labels=str(path))
    assert found.y.tolist() == [i % 5 for i in range(N) if i != SHUFFLED[0]]


def test_empty_rows_at_the_end_need_no_label(files):
    path = str(files.write("x\ny\nx\n", "y.txt"))
    assert files.train("a,b\n1,2\n3,4\n5,6\n,\n,\n", labels=path).y.tolist() == ["x", "y", "x"]
    assert files.rows("a,b\n1,2\n3,4\n,\n", labels=path)[-1] == [None, None, "x"]
    path = str(files.write("id,kind\np,x\nq,y\n,\n,\n", "y.csv"))
    assert files.train("a,b\n1,2\n3,4\n", labels=path).y.tolist() == ["x", "y"]


@pytest.mark.parametrize("chunk_cells", [1, 1000])
def test_evaluation_matches_as_training_does(files, read, chunk_cells):
    data, labels = with_first(DATA, "patient", NAMES), with_first(LABELS, "patient", NAMES).iloc[SHUFFLED]
    schema, _ = read(data, labels).learn()

    def evaluate(frame):
        options = ReadOptions(labels=str(files.folder / "labels.csv"))
        path = files.write(frame.to_csv(index=False))
        chunks = read_for_model(path, schema, options, classes=range(5), chunk_cells=chunk_cells)
        return np.concatenate([chunk.y for chunk in chunks]).tolist()

    assert evaluate(data.assign(patient=["new", *NAMES[1:]])) == RIGHT[1:]
    with pytest.raises(ValueError, match=r"it lacks 'pt_11', and has 'pt-11'"):
        evaluate(data.assign(patient=[*NAMES[:-1], "pt_11"]))


@pytest.mark.parametrize("data", ["x.csv", "x.parquet"])
@pytest.mark.parametrize(
    "ids",
    [
        np.arange(30) * 7 + 100,
        np.arange(30) + 0.5,
        pd.date_range("2020", periods=30),
        [f"p{i}" for i in range(30)],
    ],
    ids=["numbers", "fractions", "dates", "text"],
)
def test_ids_of_any_type_in_any_column_are_not_passed_over(tmp_path, monkeypatch, data, ids):
    monkeypatch.chdir(tmp_path)
    X, labels = pd.DataFrame({"x": np.arange(30) % 2, "when": ids}), pd.DataFrame({"then": ids})
    X.to_csv(data, index=False) if data == "x.csv" else X.to_parquet(data)
    labels.assign(y=X.x)[::-1].to_csv("y.csv", index=False)
    with pytest.raises(ValueError, match=r"'when' .* do not line up"):
        read_training(data, ReadOptions(labels="y.csv"))
    found = read_training(data, ReadOptions(labels="y.csv", id="when"))
    assert found.y.astype(int).tolist() == X.x.tolist()
    labels.assign(y=X.x).to_csv("y.csv", index=False)
    assert read_training(data, ReadOptions(labels="y.csv")).y.astype(int).tolist() == X.x.tolist()
