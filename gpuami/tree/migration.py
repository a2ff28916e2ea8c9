"""Files of earlier formats, in the terms of the current one. No other code asks for a format's number.

The rules and numbers here are those of the releases that wrote the files. They must not follow later ones.
A field that an earlier format lacks takes its default, unless it is given here.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from gpuami.data.schema import RULES, Kind
from gpuami.devices.idioms import offsets
from gpuami.tree.baseline import MISSING, OTHER, blank_baseline
from gpuami.tree.checks import UNEVEN, require
from gpuami.tree.model import Model


def upgrade(header: dict[str, Any], members: dict[str, bytes]) -> None:
    """Rewrites a file's header and its other members in place. Neither has been checked yet."""
    for step in (_from_format_1, _from_format_2)[header["format"] - 1 :]:
        step(header, members)


def completed(model: Model, header: dict[str, Any], members: dict[str, bytes]) -> Model:
    """A model that has been upgraded and checked, with what must be worked out from its trees."""
    if header["format"] > 2:
        return model
    model = replace(model, schema=model.schema.only(model.columns))
    if not header["has_gap_shares"]:
        return model
    # It recorded how often each column was missing, and every word. That tells a broken file, but no index.
    baseline = blank_baseline(model)
    shares = np.frombuffer(members["gap_shares"], "<f8").clip(0, 1)
    baseline.shares[:, MISSING], baseline.novelty[:] = shares.reshape(2, len(model.columns))
    n_words = np.array([len(model.schema.vocabularies.get(j, ())) or -1 for j in model.columns.tolist()])
    baseline.shares[n_words == np.diff(baseline.first_category), OTHER] = 0
    return replace(model, baseline=baseline)


def _from_format_1(header: dict[str, Any], members: dict[str, bytes]) -> None:
    totals = np.frombuffer(members["count"], "<i8")[: np.frombuffer(members["n_counts"], "<i4")[0]]
    is_pruned = header["algorithm"] == "ami" and dict(header["params"]).get("prune", True)
    is_weighted = (np.frombuffer(members["class_weight"], "<f8") != 1).any()
    has_rare = is_pruned and not is_weighted and totals.max(initial=0) >= 0.95 * totals.sum()
    rule = {"shrinkage": header["shrinkage"], "rare_rows": 10.0 if has_rare else 0.0}
    header |= {"probabilities": rule, "read_as": 1, "has_gap_shares": False}
    members |= {"adjusted_gain": members["merit"], "step": b"", "effective": b"", "scale": b""}


def _from_format_2(header: dict[str, Any], members: dict[str, bytes]) -> None:
    header |= {name: header["probabilities"][name] for name in ("shrinkage", "rare_rows")}
    header["reads_nulls"] = False
    if header["algorithm"] == "forest":  # none sized itself
        size = header["params"].setdefault("min_samples_split", 2)
        header["least_split"] = size if type(size) is int else None
    header["vocabularies"] = list(zip(header["text_columns"], header["vocabularies"], strict=True))
    require(header["read_as"] in (1, 2), "the rules for reading rows are unknown")
    if header["read_as"] == 1:
        header |= dict.fromkeys(RULES, False)
        dates = np.flatnonzero(np.frombuffer(members["kinds"], "u1") == Kind.DATE)
        header["first_years"] = [(column, 1969) for column in dates.tolist()]
    if not members.get("float_bits"):
        members.pop("float_bits", None)
    _expand_steps(members)
    _number_through(members)


def _number_through(members: dict[str, bytes]) -> None:
    """Each tree numbered its nodes from 0, and ranges were stored as their lengths."""
    n_nodes, n_branches = (np.frombuffer(members[name], "<i4") for name in ("n_nodes", "n_branches"))
    links = {name: np.frombuffer(members[name], "<i4") for name in ("parent", "missing", "child")}
    require(n_nodes.sum() == len(links["parent"]) and n_branches.sum() == len(links["child"]), UNEVEN)
    root = offsets(n_nodes)[:-1].repeat(n_nodes)
    for name, nodes in links.items():
        roots = root.repeat(n_branches) if name == "child" else root
        members[name] = np.where(nodes < 0, nodes, nodes + roots).astype("<i4").tobytes()
    for name, sizes in ("first", n_branches), ("count_first", np.frombuffer(members["n_counts"], "<i4")):
        members[name] = offsets(sizes).astype("<i8").tobytes()


def _expand_steps(members: dict[str, bytes]) -> None:
    """Unless its `step` is 0, a branch is the last one, with value + (step >> 2) and child + step % 4 - 1."""
    if not len(step := np.frombuffer(members["step"], "<u2")):
        return
    (starts,) = (step == 0).nonzero()
    sizes = np.diff(starts, append=len(step))
    for name, dtype in ("low", "<f8"), ("high", "<f8"), ("child", "<i4"):
        changes = step.astype(int) % 4 - 1 if name == "child" else step >> 2
        stored, sums = np.frombuffer(members[name], dtype), changes.cumsum(dtype=np.int64)
        whole = stored.repeat(sizes) + (sums - sums[starts].repeat(sizes))
        whole[starts] = stored  # which may be -0
        members[name] = whole.astype(dtype).tobytes()
