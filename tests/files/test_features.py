"""A file's typed columns give the same numbers as the frame that they stand for."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from gpuami.data.intake import learn_table
from gpuami.data.lazy import LazyMatrix
from gpuami.devices.memory import Budget
from gpuami.files.reading import read_for_model
from tests.tables import conform_table

ROWS = (
    "1.5,b,true,2024-01-31,7,1:00:00,5%,p\n"
    "2.5,,,2024-02-01,,2:00:00,6%,q\n"
    ",a ,FALSE,,9,,,p\n"
    "4.5,a,true,2024-03-01,7,0:00:30,7%,q\n"
)
HEADER = "x,word,flag,day,count,wait,share,y\n"


@pytest.mark.parametrize("rows", [slice(None), slice(1, 3)])
def test_the_frame_and_the_typed_columns_agree(files, rows):
    data = files.train(HEADER + ROWS)
    (schema, matrix), (framed, expected) = learn_table(data.features[rows]), learn_table(data.X[rows])
    assert_array_equal(matrix, expected)
    assert (schema.names, schema.vocabularies, schema.units) == (
        framed.names,
        framed.vocabularies,
        framed.units,
    )
    assert_array_equal(schema.kinds, framed.kinds)
    assert data.X.word.cat.categories.tolist() == ["a", "b"] and data.X.flag.dtype == pd.BooleanDtype()


def test_typed_columns_are_read_in_parts_under_a_limit(files):
    data = files.train(HEADER + ROWS * 1000)
    lazy = learn_table(data.features, "auto", Budget.of_host("700KB"))[1]
    assert isinstance(lazy, LazyMatrix)
    assert_array_equal(lazy[np.arange(8)], data.learn()[1][:8])


def test_a_frame_remembers_that_its_file_had_percent_signs(files):
    schema, _ = files.train("share,y\n5%,p\n6%,q\n").learn()
    [chunk] = read_for_model(files.write("share\n900%\n", "new.csv"), schema)
    assert conform_table(chunk.X, schema).tolist() == [[9]]
