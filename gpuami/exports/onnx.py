"""A tree or a forest as an ONNX model.

The graph reads each tested column as a double. One `TreeEnsembleRegressor` then gives the node at which
a row ends in each tree, and the probabilities are looked up from those nodes: the operator's own sums
are float32, which would not reproduce `predict`.
"""

from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from gpuami.data.labels import label_text
from gpuami.data.schema import Schema
from gpuami.data.spelling import UNSEEN, matcher, missing_numbers
from gpuami.devices.trees import Trees
from gpuami.exports.wording import lookup_tree, with_names
from gpuami.rules.common import LEAF, STOP
from gpuami.tree.model import Model
from gpuami.tree.routing import branches_for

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
    nodes = _route(graph, features, model.trees, model.schema, bits, used)
    by_tree = graph.add("Gather", np.concatenate([shares for _, shares in model.tree_outputs()]), nodes)
    total = graph.add("ReduceSum", by_tree, np.array([1], np.int64), keepdims=0)
    probabilities = graph.add("Div", total, np.array(len(model.trees), np.float64), output=OUTPUTS[1])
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

    def _declared(self, name: str, dtype: Any, shape: list[Any]) -> Any:
        return self.helper.make_tensor_value_info(name, self._type(np.dtype(dtype)), shape)

    def input(self, name: str, dtype: Any, width: int) -> str:
        name = self._new_name(name)
        self.inputs.append(self._declared(name, dtype, ["n", width]))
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
        outputs = [self._declared(name, *kind) for name, kind in zip(OUTPUTS, types, strict=True)]
        graph = self.helper.make_graph(self.nodes, "gpuami", self.inputs, outputs, self.constants)
        opsets = [self.helper.make_opsetid(*opset) for opset in OPSETS.items()]
        return self.helper.make_model_gen_version(graph, opset_imports=opsets, producer_name="gpuami")


def _read(graph: _Graph, model: Model, used: list[int]) -> tuple[str, np.ndarray]:
    """The `used` columns as doubles or ranks, shape (n, len(used)), and the bits that each comes in."""
    schema, bits = model.schema, model.schema.bits.clip(min=32)
    if schema.names is None:
        bits[:] = bits.max()
        matrix = graph.input("X", object if schema.vocabularies else f"float{bits[0]}", schema.n_columns)
        if not (schema.vocabularies or schema.notation.markers or model.orders):
            return graph.cast(graph.add("Gather", matrix, np.array(used, np.int64), axis=1), np.float64), bits
        columns = [graph.add("Gather", matrix, np.array([j], np.int64), axis=1) for j in used]
    else:
        types = [object if j in schema.vocabularies else f"float{bits[j]}" for j in used]
        columns = [graph.input(schema.name(j), dtype, 1) for j, dtype in zip(used, types, strict=True)]
    numbers = []
    for position, column in zip(used, columns, strict=True):
        order = model.orders.get(position)
        if position in schema.vocabularies:  # text becomes its position there, or NaN if it means no value
            known, codes = matcher(schema, position), dict.fromkeys(MISSING_TEXTS, np.nan)
            for code, word in enumerate(known.vocabulary):
                codes |= dict.fromkeys([word, *known.spellings(code)], code)
            codes |= dict.fromkeys(sorted(known.gaps), np.nan)
            # The operator gives no doubles, so it gives a position in an array of them.
            keys: dict[str, Any] = {"keys_strings": list(codes), "values_int64s": list(range(len(codes)))}
            found = graph.add("ai.onnx.ml.LabelEncoder", column, default_int64=len(codes), **keys)
            values = np.array([*codes.values(), UNSEEN], np.float64)
            column = graph.add("Gather", order.ranks_of(values) if order else values, found)
        column = graph.cast(column, np.float64)
        for number in np.array(missing_numbers(schema, position), f"float{bits[position]}").tolist():
            is_marker = graph.add("Equal", column, np.array(number))
            column = graph.add("Where", is_marker, np.array(np.nan), column)
        if order and position not in schema.vocabularies:
            tree, ranks = lookup_tree(position, order)
            column = graph.add("Gather", ranks, _route(graph, column, tree, schema, bits, [position]))
        numbers.append(graph.cast(column, np.float64))
    return graph.add("Concat", *numbers, axis=1), bits


def _route(graph: _Graph, features: str, trees: Trees, schema: Schema, bits: Any, used: Any) -> str:
    """The node at which each row ends in each tree, shape (n, n_trees)."""
    trees = replace(trees, branches=branches_for(trees, schema, bits))
    ends = graph.add("ai.onnx.ml.TreeEnsembleRegressor", features, **_ensemble(trees, used))
    return graph.add("Add", graph.cast(ends, np.int64), trees.first_node[:-1])


def _labels(model: Model) -> np.ndarray:
    """Numbers and booleans keep their kind; other labels become text."""
    classes = np.array(model.classes.tolist()) if model.classes.dtype == object else model.classes
    if classes.dtype.kind in "biuf":
        return classes.astype(np.int64) if classes.dtype.kind == "i" else classes
    return np.array(list(map(label_text, model.classes)), object)


def _may_lack(trees: Trees) -> NDArray[np.bool_]:
    """Whether a row that lacks a node's column can reach it: not if a split above sent it elsewhere."""
    may_lack = np.ones(trees.n_nodes, bool)
    passed: NDArray[Any]
    nodes = passed = np.flatnonzero((trees.column != LEAF) & (trees.parent >= 0))
    while len(nodes):
        above = trees.parent[passed]
        is_same = trees.column[above] == trees.column[nodes]
        may_lack[nodes[is_same & (trees.branches.missing[above] != passed)]] = False
        goes_on = may_lack[nodes] & (trees.parent[above] >= 0)
        nodes, passed = nodes[goes_on], above[goes_on]
    return may_lack


def _segments(trees: Trees) -> list[NDArray[Any]]:
    """The node, the lower end, and the child or `STOP`, of each segment into which a split cuts the numbers.

    Missing values take any segment of their child, or else a last one, which starts at NaN. Where branches
    share a child, even the empty gaps between them are kept, so that the branches are the odd segments.
    """
    (first, low, high, child, missing), n = trees.branches, trees.n_nodes
    node = np.arange(n).repeat(np.diff(first))
    shares = np.bincount(node, np.bincount(child, minlength=1)[child] > 1, n) > 0
    is_bounded = np.bincount(node, low == -np.inf, n) == 0
    (starts,) = (((trees.column != LEAF) | (trees.parent < 0)) & (is_bounded | shares)).nonzero()
    with np.errstate(over="ignore"):
        after = np.nextafter(high, np.inf)
    has_gap = (high < np.inf) & (shares[node] | (np.diff(node, append=n) > 0) | (np.roll(low, -1) > after))
    is_kept = np.column_stack([np.ones_like(has_gap), has_gap])
    pairs = (node, node), (low, after), (child, np.full_like(child, STOP))
    branches = (np.column_stack(pair)[is_kept] for pair in pairs)
    firsts = starts, np.full(len(starts), -np.inf), np.full(len(starts), STOP)
    node, low, child = map(np.append, firsts, branches)
    is_placed = np.bincount(node, child == missing[node], n) > 0
    (lasts,) = ((trees.column != LEAF) & ~is_placed & ((missing != STOP) | _may_lack(trees))).nonzero()
    found = list(map(np.append, (node, low, child), (lasts, np.full(len(lasts), np.nan), missing[lasts])))
    return [each[found[0].argsort(kind="stable")] for each in found]


def _ensemble(trees: Trees, used: NDArray[Any]) -> dict[str, Any]:
    """The operator takes the `used` columns. Its target i is the node at which a row ends in tree i.

    A split becomes a binary search, in which test i asks whether a value reaches the split's segment i. It
    starts at the highest power of two, and each step is half of the last one. So odd segments are on the true
    side of a test, which is the only one from which ONNX Runtime lets several tests lead to one subtree.
    """

    def highest_bit(numbers: NDArray[Any]) -> NDArray[Any]:
        return (1 << np.frexp(numbers)[1]) >> 1

    # Until they are put in order, a segment's test has its number, and its leaf has that plus n.
    node, low, child = _segments(trees)
    first, at = node.searchsorted(np.arange(trees.n_nodes + 1)), np.arange(n := len(node))
    entry = first[:-1] + np.where(np.diff(first) > 1, highest_bit(np.diff(first) - 1), n)
    i, end = at - first[node], np.where(child == STOP, node, child)
    has_leaf = (child == STOP) | (trees.column[end] == LEAF)
    outcome, down = np.where(has_leaf, at + n, entry[end]), (i & -i) // 2
    up, for_missing = np.minimum(down, highest_bit(first[node + 1] - 1 - at)), np.zeros(trees.n_nodes, int)
    np.maximum.at(for_missing, node, at * (child == trees.branches.missing[node]))

    # Each tree's lie together, and are numbered from its root.
    tree = trees.first_node.searchsorted(node, "right") - 1
    (listed,) = np.append(i > 0, has_leaf).nonzero()
    listed = listed[np.lexsort([~np.isin(listed, entry[trees.first_node[:-1]]), tree[listed % n]])]
    own, is_test, number = listed % n, listed < n, np.zeros(2 * n, int)
    number[listed] = np.arange(len(listed)) - tree[own].searchsorted(tree[own])
    of_tests = {
        "nodes_featureids": np.searchsorted(used, trees.column[node]),
        "nodes_truenodeids": number[np.where(up, at + up, outcome)],
        "nodes_falsenodeids": number[np.where(down, at - down, outcome[at - 1])],
        "nodes_missing_value_tracks_true": 1 * (for_missing[node] >= at),
    }
    return {name: (values[own] * is_test).tolist() for name, values in of_tests.items()} | {
        "n_targets": len(trees),
        "nodes_treeids": tree[own].tolist(),
        "nodes_nodeids": number[listed].tolist(),
        "nodes_modes": np.where(is_test, b"BRANCH_GTE", b"LEAF").tolist(),
        "nodes_values_as_tensor": np.where(is_test, low[own], 0),
        "target_treeids": tree[has_leaf].tolist(),
        "target_ids": tree[has_leaf].tolist(),
        "target_nodeids": number[n:][has_leaf].tolist(),
        "target_weights_as_tensor": (end - trees.first_node[tree])[has_leaf].astype(np.float64),
    }
