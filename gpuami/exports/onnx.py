"""A tree or a forest as an ONNX model.

The graph reads each tested column as a double. One `TreeEnsembleRegressor` then gives the node at which
a row ends in each tree, and the probabilities are looked up from those nodes: the operator's own sums
are float32, which would not reproduce `predict`.
"""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gpuami.data.labels import label_text
from gpuami.data.spelling import matcher
from gpuami.devices.trees import Trees
from gpuami.exports.wording import below, branches_of, with_names
from gpuami.rules.common import LEAF, STOP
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
    features, bits = _read(graph, model, used.tolist())
    trees = replace(model.trees, branches=branches_for(model.trees, model.schema, bits))
    ends = graph.add("ai.onnx.ml.TreeEnsembleRegressor", features, **_ensemble(trees, used))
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
        self._type = helper.np_dtype_to_tensor_dtype
        self.inputs, self.nodes, self.constants = list[Any](), list[Any](), list[Any]()
        self.names = {"", *OUTPUTS}

    def _new_name(self, name: str) -> str:
        while name in self.names:
            name += "_"
        self.names.add(name)
        return name

    def _value(self, value: str | np.ndarray) -> str:
        if isinstance(value, str):
            return value
        name = self._new_name(f"constant:{len(self.constants)}")
        self.constants.append(self.tensor(value, name))
        return name

    def input(self, name: str, dtype: Any, width: int) -> str:
        name = self._new_name(name)
        self.inputs.append(
            self.helper.make_tensor_value_info(name, self._type(np.dtype(dtype)), ["n", width])
        )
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
        return self.add("Cast", value, to=self._type(np.dtype(dtype)))

    def finish(self, *types: tuple[Any, list[Any]]) -> "ModelProto":
        """The model, given the dtype and shape of each of `OUTPUTS`."""
        outputs = [
            self.helper.make_tensor_value_info(name, self._type(np.dtype(dtype)), shape)
            for name, (dtype, shape) in zip(OUTPUTS, types, strict=True)
        ]
        graph = self.helper.make_graph(self.nodes, "gpuami", self.inputs, outputs, self.constants)
        opsets = [self.helper.make_opsetid(*opset) for opset in OPSETS.items()]
        return self.helper.make_model_gen_version(graph, opset_imports=opsets, producer_name="gpuami")


def _read(graph: _Graph, model: Model, used: list[int]) -> tuple[str, np.ndarray]:
    """The `used` columns as doubles, shape (n, len(used)), and the bits that each column comes in."""
    schema, bits = model.schema, model.schema.bits.clip(min=32)
    if schema.names is None:
        bits[:] = bits.max()
        matrix = graph.input("X", object if schema.vocabularies else f"float{bits[0]}", schema.n_columns)
        if not schema.vocabularies:
            return graph.cast(graph.add("Gather", matrix, np.array(used, np.int64), axis=1), np.float64), bits
        columns = [graph.add("Gather", matrix, np.array([j], np.int64), axis=1) for j in used]
    else:
        types = [object if j in schema.vocabularies else f"float{bits[j]}" for j in used]
        columns = [graph.input(schema.name(j), dtype, 1) for j, dtype in zip(used, types, strict=True)]
    numbers = []
    for position, column in zip(used, columns, strict=True):
        if position in schema.vocabularies:  # text becomes its position there, or NaN if it means no value
            known, codes = matcher(schema, position), dict.fromkeys(MISSING_TEXTS, np.nan)
            for code, word in enumerate(known.vocabulary):
                codes |= dict.fromkeys([word, *known.spellings(code)], code)
            codes |= dict.fromkeys(schema.notation.missing_words.get(position, ()), np.nan)
            # The operator gives no doubles, so it gives a position in an array of them.
            keys: dict[str, Any] = {"keys_strings": list(codes), "values_int64s": list(range(len(codes)))}
            found = graph.add("ai.onnx.ml.LabelEncoder", column, default_int64=len(codes), **keys)
            column = graph.add("Gather", np.array([*codes.values(), -1], np.float64), found)
        numbers.append(graph.cast(column, np.float64))
    return graph.add("Concat", *numbers, axis=1), bits


def _labels(model: Model) -> np.ndarray:
    """Numbers and booleans keep their kind; other labels become text."""
    classes = np.array(model.classes.tolist()) if model.classes.dtype == object else model.classes
    if classes.dtype.kind in "biuf":
        return classes.astype(np.int64) if classes.dtype.kind == "i" else classes
    return np.array(list(map(label_text, model.classes)), object)


class _Test(NamedTuple):
    """Whether a feature is at most `threshold`. Its outcomes are positions in the tree's list of nodes."""

    feature: int = 0
    threshold: float = 0.0
    if_true: int = 0
    if_false: int = 0
    nan_is_true: bool = False


def _ensemble(forest: Trees, used: np.ndarray) -> dict[str, Any]:
    """The operator takes the `used` columns. Its target i is the node at which a row ends in tree i."""
    trees = [_binary_nodes(tree, used) for tree in forest]
    nodes = [(t, i, node) for t, tree in enumerate(trees) for i, node in enumerate(tree)]
    leaves = [(t, i, node) for t, i, node in nodes if isinstance(node, int)]
    tests = [node if isinstance(node, _Test) else _Test() for _, _, node in nodes]
    return {
        "n_targets": len(trees),
        "nodes_treeids": [t for t, _, _ in nodes],
        "nodes_nodeids": [i for _, i, _ in nodes],
        "nodes_modes": ["BRANCH_LEQ" if isinstance(node, _Test) else "LEAF" for _, _, node in nodes],
        "nodes_featureids": [test.feature for test in tests],
        "nodes_values_as_tensor": np.array([test.threshold for test in tests], np.float64),
        "nodes_truenodeids": [test.if_true for test in tests],
        "nodes_falsenodeids": [test.if_false for test in tests],
        "nodes_missing_value_tracks_true": [int(test.nan_is_true) for test in tests],
        "target_treeids": [t for t, _, _ in leaves],
        "target_ids": [t for t, _, _ in leaves],
        "target_nodeids": [i for _, i, _ in leaves],
        "target_weights_as_tensor": np.array([end for _, _, end in leaves], np.float64),
    }


def _segments(tree: Trees, node: int) -> list[tuple[float, int]]:
    """The upper end and the child, or `STOP`, of each segment into which a split cuts the number line."""
    segments, missing, next_low = [], int(tree.branches.missing[node]), -math.inf
    for low, high, child in branches_of(tree, node):
        if low > next_low:
            segments.append((below(low), STOP))
        segments.append((high, child))
        next_low = math.nextafter(high, math.inf)
    if segments[-1][0] < math.inf:
        segments.append((math.inf, STOP))
    if missing not in [child for _, child in segments]:
        segments.append((math.nan, missing))  # only NaN fails "at most infinity"
    return segments


def _binary_nodes(tree: Trees, used: np.ndarray) -> list[Any]:
    """A `_Test` for each inner node, and for each leaf the original node that its rows end at.

    A split becomes a binary search over its segments. Several may share a child, and copying its subtree for
    each would take exponential space, so they point to one copy. ONNX Runtime allows that only on the true
    side of a test.
    """
    nodes, places, pending = list[Any](), dict[int, int](), list[int]()
    is_leaf = (tree.column == LEAF).tolist()

    def append(node: _Test | int) -> int:
        nodes.append(node)
        return len(nodes) - 1

    def place(node: int) -> int:
        """A new leaf, or the one place of a split, which is filled in later."""
        if not is_leaf[node] and node not in places:
            places[node] = append(_Test())
            pending.append(node)
        return append(node) if is_leaf[node] else places[node]

    def split(node: int) -> _Test:
        feature = int(used.searchsorted(tree.column[node]))
        ends, children = zip(*_segments(tree, node), strict=True)
        missing, n_uses = children.index(tree.branches.missing[node]), Counter(children)

        def search(start: int, stop: int) -> _Test:
            middle = (start + stop) // 2
            sides = side(start, middle, True), side(middle, stop, False)
            return _Test(feature, ends[middle - 1], *sides, missing < middle)

        def side(start: int, stop: int, is_true: bool) -> int:
            if stop - start > 1:
                return append(search(start, stop))
            if (child := children[start]) == STOP:
                return append(node)
            if is_true or n_uses[child] == 1 or is_leaf[child]:
                return place(child)
            return append(_Test(feature, math.inf, place(child), append(node), True))

        return search(0, len(ends))

    place(0)
    while pending:
        node = pending.pop()
        nodes[places[node]] = split(node)
    return nodes
