"""Which of a file's columns are features, and which the target, the ids, the groups or the weights."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from itertools import takewhile

from gpuami.data.phrases import quote, quote_some
from gpuami.data.schema import Schema
from gpuami.data.spelling import name_key
from gpuami.files.options import ReadOptions
from gpuami.files.table import DataFile

_NUMBERED = re.compile(r"column [0-9]{1,12}")


@dataclass
class Roles:
    """Positions in the file.

    Attributes:
        features: For a model, in the model's order.
        aside: By role: "target", "id", the "family" that makes an id unique, and `ReadOptions.sides`.
        index: The columns that hold a frame's index, each with what to call it in a note.
        remarks: What else was assumed.
    """

    features: list[int]
    aside: dict[str, int]
    index: dict[int, str]
    remarks: list[str] = field(default_factory=list)

    @property
    def notes(self) -> list[str]:
        ids = self.aside.get("id")
        index = [f"took {name} as ids" if j == ids else f"left out {name}" for j, name in self.index.items()]
        return index + self.remarks


def column_number(given: str | int | None) -> int:
    """3 for `3` or `column 3`; -1 for a name."""
    return int(match[1]) if (match := re.fullmatch(r"(?:column )?([0-9]{1,12})", str(given))) else -1


def look_up(given: str | int | None, names: list[str] | None) -> list[int]:
    """The position with exactly that name, or else all with it in another letter case."""
    if not isinstance(given, str) or not names:
        return []
    if given in names:
        return [names.index(given)]
    wanted = name_key(given)
    return [position for position, name in enumerate(names) if name_key(name) == wanted]


def find_name(
    given: str | int, names: list[str] | None, count: int, option: str, noun: str = "column"
) -> int:
    """The 0-based position of what a user gave by name or by 1-based position. A name wins."""
    found = look_up(given, names)
    if names and len(found) > 1:
        listed = quote_some([names[position] for position in found])
        raise ValueError(f"{option} {quote(str(given))} fits {listed}; give it in its exact letter case")
    if found:
        return found[0]
    if 1 <= (number := column_number(given)) <= count:
        return number - 1
    known = f"one of {quote_some(names, 8)} or " if names else ""
    raise ValueError(f"{option} {quote(str(given))} is no {noun}; give {known}a position from 1 to {count:,}")


def is_column(given: str | int, file: DataFile) -> bool:
    """Whether an option means a column of this file, and not one of the file of labels.

    Nobody counts along the genes or variants of a file of samples, so there a position means the other file.
    """
    return bool(look_up(given, file.names)) or (column_number(given) >= 0 and not file.rows_are_samples)


def count_index_columns(file: DataFile) -> int:
    """How many of the first columns hold a frame's index.

    In text, pandas and R write those without a name, and read that back as `Unnamed: 0` or `...1`.
    """
    names = file.names or []
    count = len(list(takewhile(re.compile(r"|Unnamed: \d+(\.\d+)?|\.\.\.\d+").fullmatch, names)))
    if len(names) - count <= 1:  # leave some features
        count = min(count, len(names) - 1, 1)
    return max(count, file.n_index)


def _set_aside(file: DataFile, options: ReadOptions) -> Roles:
    """The roles that were asked for. All other columns are features."""
    asked = {"target": None if options.labels else options.target, "id": options.id} | options.sides
    aside, taken, index = {}, dict[int, str](), {}
    for role, given in [*asked.items(), *(("ignore", given) for given in options.ignore)]:
        if given is None or (options.labels and role != "ignore" and not is_column(given, file)):
            continue
        option = "--" + role.split()[0]
        aside[role] = j = find_name(given, file.names, file.width, option)
        pair = taken.setdefault(j, option), option
        if (pair[0] == "--target" != option) or pair == ("--weight", "--frequency"):
            raise ValueError(f"{file.describe(j)} is given to both {pair[0]} and {option}")
    aside.pop("ignore", None)
    # An index is no feature: if the rows are sorted by class, their numbers give the class away.
    for j in (j for j in range(count_index_columns(file)) if j not in taken):
        aside.setdefault("id", j)
        name = file.names[j] if file.names and j < file.n_index else ""
        index[j] = f"the index {quote(name)}" if name else f"the unnamed column {j + 1}"
    features = [j for j in range(file.width - file.n_annotations) if j not in taken and j not in index]
    return Roles(features, aside, index)


def roles_for_training(file: DataFile, options: ReadOptions, needs_target: bool) -> Roles:
    roles = _set_aside(file, options)
    if needs_target and roles.features and not ("target" in roles.aside or options.labels or file.has_labels):
        if file.rows_are_samples:
            annotations = (file.names or [])[file.width - file.n_annotations :]
            choice = f"--target, such as {quote_some(annotations, 8)}, or " if annotations else ""
            raise ValueError(f"it does not say what the labels are; give {choice}--labels")
        roles.aside["target"] = roles.features.pop()
    if not roles.features:
        advice = "; if there are more, give --delimiter" * (file.width == 1)
        raise ValueError(f"no column is left to learn from, of {file.width:,} found{advice}")
    return roles


def roles_for_model(
    file: DataFile, schema: Schema, options: ReadOptions, target: str | None, needed: Iterable[int]
) -> Roles:
    """Match a file's columns to a model's.

    Args:
        target: The name of the model's label column.
        needed: The columns that the model tests. Matching by name gives -1 for others that are absent.
    """
    roles, found = _set_aside(file, options), look_up(target, file.names)
    aside, annotations = roles.aside, range(file.width - file.n_annotations, file.width)
    if "target" not in aside and len(found) == 1 and (found[0] in roles.features or found[0] in annotations):
        aside["target"], roles.features = found[0], [j for j in roles.features if j != found[0]]
    # A model that was trained on a file with no header has the names `column 1`, `column 2` and so on.
    is_numbered = all(map(_NUMBERED.fullmatch, schema.names or [""]))
    may_guess_target = "target" not in aside and not file.rows_are_samples
    if file.names and schema.names and not is_numbered:
        roles.features = _by_name(file, schema.names, aside.get("target"), needed)
        unused = set(range(file.width)).difference(aside.values(), roles.features)
        if may_guess_target and target is None and unused == {file.width - 1} and -1 not in roles.features:
            aside["target"] = file.width - 1
        return roles

    spare = len(roles.features) - schema.n_columns
    if spare and is_numbered:
        trained = [column_number(name) - 1 for name in schema.names or ()]
        labels = [column_number(target) - 1] if _NUMBERED.fullmatch(target or "") else []
        if (lacking := max(trained + labels) + 1 - file.width) == 0:
            return replace(roles, features=trained, aside=dict(zip(["target"], labels, strict=False)) | aside)
        if lacking == 1 and labels:
            return replace(roles, features=[j - (j > labels[0]) for j in trained])
    if may_guess_target and spare == 1 and not (file.has_labels or options.labels):
        aside["target"] = roles.features.pop()
    elif spare:
        raise ValueError(
            f"columns are matched by position, as the {'model' if file.names else 'file'} has no names, "
            f"but there are {len(roles.features):,} and the model has {schema.n_columns:,}"
            + ("; name the others in --target, --id or --ignore" if spare > 0 else "")
        )
    if file.names or not (schema.names is None or is_numbered):
        roles.remarks.append("matched columns by position")
    return roles


def _by_name(file: DataFile, wanted: list[str], target: int | None, needed: Iterable[int]) -> list[int]:
    exact = {file.name(j): j for j in range(file.width) if j != target}
    loose: dict[str, list[int]] = {}
    if not all(name in exact for name in wanted):
        for name in exact.keys() - set(wanted):
            loose.setdefault(name_key(name), []).append(exact[name])
    found = [[exact[name]] if name in exact else loose.pop(name_key(name), []) for name in wanted]
    if absent := [wanted[i] for i in needed if len(found[i]) != 1]:
        hint = "" if any(found) or file.rows_are_samples else "; if the first row is data, give --no-header"
        raise ValueError(f"the model needs column{'s' * (len(absent) > 1)} {quote_some(absent)}{hint}")
    return [positions[0] if len(positions) == 1 else -1 for positions in found]
