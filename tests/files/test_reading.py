import io
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn import datasets

from gpuami.data.intake import learn_table
from gpuami.files.options import ReadOptions
from gpuami.files.reading import read_for_model, read_training
from gpuami.files.sources import SAMPLES
from tests.tables import conform_table

PEOPLE = "Id,Age,City,Ward,Class\n007,30,Oslo,w1,yes\n008,41,NA,w2,no\n009,52,Rome,w1,\n010,63,Oslo,w2,no\n"


def test_roles(files):
    data = files.train(PEOPLE, target="CLASS", id="id", groups=4, categorical=("age",))
    assert (data.names, data.categorical.tolist()) == (["Age", "City"], [True, True])
    assert (data.y.tolist(), data.n_unlabelled) == (["yes", "no", "no"], 1)
    assert (data.ids.tolist(), data.id_name) == (["007", "008", "010"], "Id")
    assert data.groups.tolist() == ["w1", "w2", "w2"]
    assert data.learn()[0].vocabularies == {1: ["NA", "Oslo"]}
    assert "left out 1 with no label" in data.summary
    assert files.rows(PEOPLE, target="3", ignore=(1, "ward", "class"))[0] == [30, "Oslo"]
    assert files.train(PEOPLE, categorical="all").categorical.all()


def test_no_target(files):
    data = read_training(files.write(PEOPLE), labelled=False)
    assert (data.X.shape, data.y, data.target) == ((4, 5), None, None)


def test_columns_that_cannot_be_found(files):
    assert "--target 'clas' is no column; give one of 'Id', 'Age'" in files.refusal(PEOPLE, target="clas")
    assert "from 1 to 5" in files.refusal(PEOPLE, ignore=6)
    assert "both --target and --ignore" in files.refusal(PEOPLE, target=5, ignore="class")
    assert "exact letter case" in files.refusal("ab,AB,c\n1,2,3\n", target="Ab")
    assert files.rows("ab,AB,c\n1,2,3\n", target="AB") == [[1, 3, "2"]]


def test_labels_stay_as_written(files):
    assert files.train("a,c\n1,007\n2,1.50\n3,NA\n4,7\n").y.tolist() == ["007", "1.50", "7"]
    assert files.train("a,c\n1,NA\n2,DE\n3,?\n").y.tolist() == ["NA", "DE"]
    assert "took 'NA' as a class (give --missing 'NA'" in files.train("a,c\n1,NA\n2,DE\n").summary
    assert "--similar" in files.refusal("a,c\n1,1\n2,1.0\n")


def test_a_continuous_target(files):
    content = "a,price\n" + "".join(f"{i},{i / 8}\n" for i in range(40))
    assert "column 'price', looks continuous (40 values in 40 rows" in files.refusal(content)
    assert len(set(files.train(content, many_classes=True).y)) == 40
    assert len(set(files.train("a,c\n" + "".join(f"{i},{i % 300}\n" for i in range(3000))).y)) == 300


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ("x\ny\nx\n", ["x", "y", "x"]),
        ("kind\n1\n2\n1\n", ["1", "2", "1"]),
        ("Iris a\nIris b\nIris a\n", ["Iris a", "Iris b", "Iris a"]),
        ("key,kind\nr,z\nq,y\np,x\ns,w\n", ["x", "y", "z"]),
        ("fam r 2\nfam p 1\n", ["1", "2"]),
    ],
)
def test_labels_from_a_second_file(files, labels, expected):
    data = files.train("key,a,b\np,1,2\nq,3,4\nr,5,6\n", id="key", labels=str(files.write(labels, "y.txt")))
    assert (data.names, data.y.tolist()) == (["a", "b"], expected)


@pytest.mark.parametrize("labels", ["1\n2\n", "1\n2\n1\n2\n"])
def test_as_many_labels_as_rows(files, labels):
    assert "labels in" in files.refusal("a,b\n1,2\n3,4\n5,6\n", labels=str(files.write(labels, "y.txt")))


def test_samples(files, monkeypatch):
    shapes = [read_training(name).X.shape for name in SAMPLES]
    assert shapes == [(150, 4), (178, 13), (569, 30), (1797, 64)]
    for name in SAMPLES:
        data, original = read_training(name), getattr(datasets, "load_" + name.replace("-", "_"))()
        assert (data.X.tolist(), data.names) == (original.data.tolist(), list(original.feature_names))
        assert data.y.tolist() == original.target_names.astype(str)[original.target].tolist()
    monkeypatch.chdir(files.folder)
    files.write("a,c\n1,x\n", "iris")
    assert read_training("iris").y.tolist() == ["x"]


def test_a_model_finds_its_columns(files):
    trained = files.train("n,code,class\n1,007,x\n2,A1,y\n3,NA,y\n")
    assert files.apply(trained, "extra,CODE,n\nq,007,5\nq,NA,NA\nq,7,\n") == [[5, 0], [-9, 2], [-9, 0]]
    for one_row in ["n,code\n5,007\n", "5,007\n", "5,007,x\n"]:
        assert files.apply(trained, one_row) == [[5, 0]]
    assert files.apply(trained, "x,5,007\n", target=1) == [[5, 0]]
    assert files.apply(trained, "n,code\n,\n1,A1\n") == [[-9, -9], [1, 1]]
    for content, message in [
        ("code,class\nA1,x\n", "needs column 'n'"),
        ("n,code\n1,A1\nten,A1\n", "line 3: 'ten' in column 'n' is not a number"),
        ("1,A1,2,x\n", "there are 4 and the model has 2"),
    ]:
        with pytest.raises(ValueError, match=message):
            files.apply(trained, content)


def test_a_model_of_a_file_without_a_header_remembers_the_layout(files):
    label_first = files.train("x,1,5\ny,2,7\n", target=1)
    assert files.apply(label_first, "x,3,6\n") == files.apply(label_first, "3,6\n") == [[3, 6]]
    id_first = files.train("90,1,5,x\n91,2,7,y\n", id=1)
    assert files.apply(id_first, "92,3,6,x\n") == files.apply(id_first, "92,3,6\n") == [[3, 6]]
    assert files.apply(files.train("1,5,x\n2,7,y\n"), "a,b\n3,6\n") == [[3, 6]]


def test_a_model_trained_on_untidy_text_from_python(files):
    schema, _ = learn_table(pd.DataFrame({"job": [" ?", " Clerk"], "n": [1, 2]}))
    [chunk] = read_for_model(files.write("job,n\n Clerk,1\n ?,2\n"), schema)
    assert conform_table(chunk.X, schema).tolist() == [[1, 1], [0, 2]]


@pytest.mark.parametrize(("classes", "expected"), [(["1", "2"], ["1"]), (["DE", "NA"], ["NA", "1"])])
def test_labels_for_evaluation_do_not_depend_on_chunks(files, classes, expected):
    schema, _ = files.train("a,c\n1,1\n").learn()
    path = files.write("c,a\nNA,1\n1,2\n,3\n")
    chunks = list(read_for_model(path, schema, target="c", classes=classes, chunk_cells=1))
    assert np.concatenate([chunk.y for chunk in chunks]).tolist() == expected
    assert sum(chunk.n_unlabelled for chunk in chunks) == 3 - len(expected)
    with pytest.raises(ValueError, match="no column 'c' to evaluate against"):
        next(read_for_model(files.write("a\n1\n"), schema, target="c", classes=classes))


def test_standard_input_streams(files, monkeypatch):
    schema, _ = files.train("a,b,c\n1,2,x\n").learn()
    stream = io.BytesIO(b"id,a,b\n" + b"".join(b"r%d,%d,2\n" % (i, i) for i in range(50_000)))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(stream))
    chunks = read_for_model("-", schema, ReadOptions(id="id"), target="c", chunk_cells=5000)
    first = next(chunks)
    assert stream.tell() < 100_000
    rest = list(chunks)
    assert np.concatenate([chunk.X[:, 0] for chunk in [first, *rest]]).tolist() == list(range(50_000))
    assert rest[-1].ids[-1] == "r49999"


def test_an_identifier_as_target(files):
    content = "a,order\n" + "".join(f"{i % 3},A-{i}\n" for i in range(50))
    assert "column 'order', looks like an identifier (50 values in 50 rows" in files.refusal(content)
    assert len(set(files.train(content, many_classes=True).y)) == 50
    assert len(set(files.train("a,c\n" + "".join(f"{i},k{i % 200}\n" for i in range(600))).y)) == 200


def test_a_gap_among_truth_values_is_no_label(files):
    assert files.train("a,c\n1,TRUE\n2,NA\n3,FALSE\n").y.tolist() == ["TRUE", "FALSE"]


def test_only_tested_columns_are_needed(files):
    schema, _ = files.train("a,b,c,class\n1,2,3,x\n").learn()
    [chunk] = read_for_model(files.write("c,other\n5,6\n"), schema, used=np.array([2]))
    assert np.asarray(chunk.X).tolist() == [[5]]
    with pytest.raises(ValueError, match=r"needs column 'b'$"):
        next(read_for_model(files.write("c,other\n5,6\n"), schema, used=np.array([1, 2])))
