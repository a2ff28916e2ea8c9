"""No container loses anything."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from gpuami.data.intake import learn_table
from tests.tables import conform_table


def test_arrow_string_views():
    views = pa.array(["b", None, "a word too long to be stored inline", "b"], pa.string_view())
    encoded = pa.DictionaryArray.from_arrays(pa.array([0, None, 2, 3]), views)
    schema, matrix = learn_table(pa.table({"plain": views, "encoded": encoded}))
    assert_array_equal(matrix.T, [[1, np.nan, 0, 1]] * 2)
    assert schema.vocabularies[0] == schema.vocabularies[1] == ["a word too long to be stored inline", "b"]


def test_arrow_chunks_with_their_own_dictionaries():
    ordered = [pa.array(pd.Categorical(words, ordered=True)) for words in (["b", None], ["a", "b"])]
    with_null = [pa.DictionaryArray.from_arrays([0, 1], words) for words in (["b", None], ["a", "b"])]
    table = pa.table({"ordered": pa.chunked_array(ordered), "with null": pa.chunked_array(with_null)})
    assert_array_equal(learn_table(table)[1].T, [[1, np.nan, 0, 1]] * 2)


@pytest.mark.parametrize("form", [sparse.csr_array, sparse.coo_array])
def test_large_identifiers_in_a_sparse_matrix(form):
    X = form(np.array([[2**53 + 1, 0], [2**53, 5], [0, 7]]))
    schema, matrix = learn_table(X, [0])
    assert matrix.tolist() == conform_table(X, schema).tolist() == [[2, 0], [1, 5], [0, 7]]


def test_sparse_dummies():
    matrix = learn_table(pd.get_dummies(pd.Series(list("aba")), sparse=True))[1]
    assert matrix.toarray().tolist() == [[1, 0], [0, 1], [1, 0]]
