"""A tree or a forest as an ONNX model.

The graph reads each tested column as a double. One `TreeEnsembleRegressor` then gives the node at which
a row ends in each tree, and the probabilities are looked up from those nodes: the operator's own sums
are float32, which would not reproduce `predict`.
"""

from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from gpuami.data.labels import label_text
from gpuami.data.spelling import Matcher, matcher
from gpuami.exports.onnx_trees import ensemble_attributes
from gpuami.exports.wording import with_names
from gpuami.tree.model import Model
from gpuami.tree.precision import branches_for

if TYPE_CHECKING:
    from onnx import ModelProto

OPSETS = {"": 17, "ai.onnx.ml": 3}
OUTPUTS = "label", "probabilities"
MISSING_TEXTS = "", "None", "nan", "<NA>"  # ONNX has no null string; runtimes print Python's as these
MAX_BYTES = 1 << 30  # of probabilities. A whole ONNX file must stay under twice that.
MAX_NODES = 1 << 24  # of one tree, so that float32 holds their numbers exactly


def to_onnx(model: Model, *, feature_names: Iterable[Any] | None = None) -> "ModelProto":
    """An ONNX model whose outputs are `label`, shape (n,), and `probabilities`, shape (n, n_classes).

    If the columns have names, each tested column is an input of shape (n, 1). Otherwise the only input
    is `X`, of shape (n, d).
    """
    model, graph = with_names(model, feature_names), _Graph()
    first = model.trees.first_node
    if 8 * len(model.classes) * first[-1] > MAX_BYTES or np.diff(first).max() > MAX_NODES:
        raise ValueError("this model is too large for an ONNX file; train fewer or smaller trees")
    used = model.columns if len(model.columns) else np.zeros(1, np.intp)  # an input must give the row count
    read = _read_matrix if model.schema.names is None else _read_columns
    features, bits = read(graph, model, used.tolist())
    trees = replace(model.trees, branches=branches_for(model.trees, model.schema, bits))
    ends = graph.add("ai.onnx.ml.TreeEnsembleRegressor", features, **ensemble_attributes(trees, used))
    nodes = graph.add("Add", graph.cast(ends, np.int64), first[:-1])
    by_tree = graph.add("Gather", np.concatenate([shares for _, shares in model.tree_outputs()]), nodes)
    total = graph.add("ReduceSum", by_tree, np.array([1], np.int64), keepdims=0)
    probabilities = graph.add("Div", total, np.array(len(trees), np.float64), output=OUTPUTS[1])
    labels = _labels(model)
    graph.add("Gather", labels, graph.add("ArgMax", probabilities, axis=1, keepdims=0), output=OUTPUTS[0])
    return graph.finish((labels.dtype, ["n"]), (np.float64, ["n", len(labels)]))


class _Graph:
    """Collects inputs and operators. Values are passed around by name."""

    def __init__(self) -> None:
        try:
            from onnx import helper, numpy_helper
        except ImportError:
            raise ValueError("writing ONNX needs onnx: pip install onnx") from None
        self.helper, self.tensor = helper, numpy_helper.from_array
        self.inputs: list[Any] = []
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self.names = {"", *OUTPUTS}

    def _new_name(self, name: str) -> str:
        while name in self.names:
            name += "_"
        self.names.add(name)
        return name

    def _type(self, dtype: Any) -> int:
        return self.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))

    def _value(self, value: str | np.ndarray) -> str:
        if isinstance(value, str):
            return value
        name = self._new_name(f"constant:{len(self.constants)}")
        self.constants.append(self.tensor(value, name))
        return name

    def input(self, name: str, dtype: Any, width: int) -> str:
        name = self._new_name(name)
        self.inputs.append(self.helper.make_tensor_value_info(name, self._type(dtype), ["n", width]))
        return name

    def add(self, operator: str, *inputs: str | np.ndarray, output: str = "", **attributes: Any) -> str:
        """Adds an operator, named with its domain. Arrays become constants and tensor attributes."""
        domain, _, operator = operator.rpartition(".")
        output = output or self._new_name(f"{operator}:{len(self.nodes)}")
        for name, value in attributes.items():
            if isinstance(value, np.ndarray):
                attributes[name] = self.tensor(value)
        names = list(map(self._value, inputs))
        self.nodes.append(self.helper.make_node(operator, names, [output], domain=domain, **attributes))
        return output

    def cast(self, value: str, dtype: Any) -> str:
        return self.add("Cast", value, to=self._type(dtype))

    def finish(self, *types: tuple[Any, list[Any]]) -> "ModelProto":
        """The model, given the dtype and shape of each of `OUTPUTS`."""
        outputs = [
            self.helper.make_tensor_value_info(name, self._type(dtype), shape)
            for name, (dtype, shape) in zip(OUTPUTS, types, strict=True)
        ]
        graph = self.helper.make_graph(self.nodes, "gpuami", self.inputs, outputs, self.constants)
        opsets = [self.helper.make_opsetid(*opset) for opset in OPSETS.items()]
        return self.helper.make_model_gen_version(graph, opset_imports=opsets, producer_name="gpuami")


def _read_matrix(graph: _Graph, model: Model, used: list[int]) -> tuple[str, np.ndarray]:
    """The `used` columns as doubles, shape (n, len(used)), and the bits that each column comes in."""
    schema = model.schema
    bits = 32 if (schema.bits <= 32).all() else 64
    if not schema.vocabularies:
        matrix = graph.input("X", f"float{bits}", schema.n_columns)
        features = graph.cast(graph.add("Gather", matrix, np.array(used, np.int64), axis=1), np.float64)
    else:
        matrix = graph.input("X", object, schema.n_columns)
        columns = [graph.add("Gather", matrix, np.array([j], np.int64), axis=1) for j in used]
        features = _join(graph, model, dict(zip(used, columns, strict=True)))
    return features, np.full(schema.n_columns, bits, np.uint8)


def _read_columns(graph: _Graph, model: Model, used: list[int]) -> tuple[str, np.ndarray]:
    """As `_read_matrix`, from an input for each column."""
    schema = model.schema
    bits = schema.bits.clip(min=32)
    types = {j: object if j in schema.vocabularies else f"float{bits[j]}" for j in used}
    return _join(graph, model, {j: graph.input(schema.name(j), types[j], 1) for j in used}), bits


def _join(graph: _Graph, model: Model, columns: dict[int, str]) -> str:
    """Columns side by side as doubles, with text as its position in the vocabulary."""
    numbers = []
    for position, column in columns.items():
        if position in model.schema.vocabularies:
            codes = _text_codes(matcher(model.schema, position))
            codes |= dict.fromkeys(model.schema.notation.missing_words.get(position, ()), np.nan)
            # The operator gives no doubles, so it gives a position in an array of them.
            keys: dict[str, Any] = {"keys_strings": list(codes), "values_int64s": list(range(len(codes)))}
            found = graph.add("ai.onnx.ml.LabelEncoder", column, default_int64=len(codes), **keys)
            column = graph.add("Gather", np.array([*codes.values(), -1], np.float64), found)
        numbers.append(graph.cast(column, np.float64))
    return graph.add("Concat", *numbers, axis=1)


def _text_codes(known: Matcher) -> dict[str, float]:
    """The code of each text that is known: NaN if it stands for a missing value."""
    codes = dict.fromkeys(MISSING_TEXTS, np.nan)
    for position, word in enumerate(known.vocabulary):
        codes |= dict.fromkeys([word, *known.spellings(position)], position)
    return codes


def _labels(model: Model) -> np.ndarray:
    """Numbers and booleans keep their kind; other labels become text."""
    classes = np.array(model.classes.tolist()) if model.classes.dtype == object else model.classes
    if classes.dtype.kind in "biuf":
        return classes.astype(np.int64) if classes.dtype.kind == "i" else classes
    return np.array(list(map(label_text, model.classes)), object)
