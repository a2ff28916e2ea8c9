"""A user's matrix as kernels read it. Its type and layout are values, so one compiled kernel reads any."""

from typing import NamedTuple

import numpy as np
from numpy import float64, uint8

from gpuami.devices.base import Matrix, is_sparse
from gpuami.devices.cpu.jit.compiler import inline
from gpuami.devices.cpu.jit.intrinsics import NUMBER_TYPES, number_at, pointer_to, prefetch
from gpuami.devices.idioms import read_only
from gpuami.rules.common import Array
from gpuami.rules.lanes import int64
from gpuami.rules.routing import first_at_least


class RawMatrix(NamedTuple):
    """A dense or CSR matrix. Whoever holds this must keep the matrix alive.

    Attributes:
        address: Of its first element, or of a sparse matrix's data.
        number_type: A position in `NUMBER_TYPES`.
        row_stride, column_stride: In bytes. A sparse matrix's second is that of its data.
        indptr, indices: A sparse matrix's, as int64 and int32.
    """

    address: int
    number_type: int
    row_stride: int
    column_stride: int
    is_sparse: bool
    indptr: Array
    indices: Array


FLOAT32, FLOAT64 = NUMBER_TYPES.index(np.dtype("f4")), NUMBER_TYPES.index(np.dtype("f8"))
NOT_SPARSE = read_only(np.zeros(1, np.int64)), read_only(np.zeros(1, np.int32))


def raw_matrix(matrix: Matrix) -> RawMatrix:
    if not is_sparse(matrix):
        return RawMatrix._make(
            (matrix.ctypes.data, NUMBER_TYPES.index(matrix.dtype), *matrix.strides, False, *NOT_SPARSE)
        )
    data = matrix.data
    indptr = read_only(matrix.indptr, np.int64)
    indices = read_only(matrix.indices, np.int32)
    return RawMatrix(
        data.ctypes.data, NUMBER_TYPES.index(data.dtype), 0, data.strides[0], True, indptr, indices
    )


@inline
def is_dense(raw: RawMatrix, number_type: int) -> bool:
    return not raw.is_sparse and raw.number_type == number_type


@inline
def as_dense(raw: RawMatrix, number_type: int) -> RawMatrix:
    """A matrix that `is_dense`, with a constant type. A loop over it then has no branch for each element."""
    return RawMatrix(
        raw.address, number_type, raw.row_stride, raw.column_stride, False, raw.indptr, raw.indices
    )


@inline
def address_of(raw: RawMatrix, row: int, column: int) -> int:
    """Of an element of a dense matrix, or with an entry for `column`, of a sparse one."""
    return raw.address + row * raw.row_stride + column * raw.column_stride


@inline
def prefetch_cell(raw: RawMatrix, row: int, column: int) -> None:
    prefetch(pointer_to(address_of(raw, row, column), uint8(0)), 0)


@inline
def dense_value(raw: RawMatrix, row: int, column: int) -> float:
    return number_at(address_of(raw, row, column), raw.number_type)


@inline
def raw_value(raw: RawMatrix, row: int, column: int) -> float:
    if raw.is_sparse:
        start, stop = raw.indptr[row], raw.indptr[row + 1]
        if start == stop:
            return float64(0)
        entry = first_at_least(raw.indices, start, stop - start, column)
        if raw.indices[entry] != column:
            return float64(0)
        column = int64(entry)
    return dense_value(raw, row, column)
