"""Which of a file's columns are features, and which the target, the ids, the groups or the weights."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import takewhile

from gpuami.data.schema import Schema
from gpuami.data.spelling import tidy
from gpuami.files.options import ReadOptions, Side
from gpuami.files.table import Source, quote, quote_some


@dataclass
class Roles:
    """Positions in the file.

    Attributes:
        features: For a model, in the model's order.
        sides: Those of `ReadOptions.sides` that are in this file.
        family: The column that makes `id` unique, as PLINK's FID does.
        index: The columns that hold a frame's index, each with what to call it in a note.
        remarks: What else was assumed.
    """

    features: list[int]
    target: int | None = None
    id: int | None = None
    sides: dict[Side, int] = field(default_factory=dict)
    family: int | None = None
    index: dict[int, str] = field(default_factory=dict)
    remarks: list[str] = field(default_factory=list)

    @property
    def aside(self) -> set[int]:
        positions = self.target, self.id, self.family, *self.sides.values()
        return {j for j in positions if j is not None}

    @property
    def notes(self) -> list[str]:
        index = [
            f"took {name} as ids" if j == self.id else f"left out {name}" for j, name in self.index.items()
        ]
        return index + self.remarks


def name_key(name: str) -> str:
    """What the spellings of one column's name share."""
    return tidy(name).casefold()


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


def column_name(source: Source, position: int) -> str:
    return (source.names and source.names[position]) or f"column {position + 1}"


def is_column(given: str | int, source: Source) -> bool:
    """Whether an option means a column of this file, and not one of the file of labels.

    Nobody counts along the genes or variants of a file of samples, so there a position means the other file.
    """
    return bool(look_up(given, source.names)) or (column_number(given) >= 0 and not source.rows_are_samples)


def count_index_columns(source: Source) -> int:
    """How many of the first columns hold a frame's index.

    In text, pandas and R write those without a name, and read that back as `Unnamed: 0` or `...1`.
    """
    names = source.names or []
    count = len(list(takewhile(re.compile(r"|Unnamed: \d+(\.\d+)?|\.\.\.\d+").fullmatch, names)))
    if len(names) - count <= 1:  # leave some features
        count = min(count, len(names) - 1, 1)
    return max(count, source.n_index)


def _set_aside(source: Source, options: ReadOptions) -> Roles:
    """The roles that were asked for. All other columns are features."""
    taken: dict[int, str] = {}

    def take(given: str | int | None, option: str) -> int | None:
        may_be_in_labels = options.labels and option not in ("--target", "--ignore")
        if given is None or (may_be_in_labels and not is_column(given, source)):
            return None
        position = find_name(given, source.names, source.width, option)
        other = taken.setdefault(position, option)
        if other != option and (
            "--target" in (other, option) or (other, option) == ("--weight", "--frequency")
        ):
            raise ValueError(f"{source.describe(position)} is given to both {other} and {option}")
        return position

    roles = Roles([], take(None if options.labels else options.target, "--target"), take(options.id, "--id"))
    for role, given in options.sides:
        if (position := take(given, f"--{role}")) is not None:
            roles.sides[role, given] = position
    for given in options.ignore:
        take(given, "--ignore")
    # An index is no feature: if the rows are sorted by class, their numbers give the class away.
    for position in range(count_index_columns(source)):
        if position in taken:
            continue
        if roles.id is None:
            roles.id = position
        taken[position] = "--id"
        name = source.names[position] if source.names and position < source.n_index else ""
        roles.index[position] = f"the index {quote(name)}" if name else f"the unnamed column {position + 1}"
    roles.features = [j for j in range(source.width - source.n_annotations) if j not in taken]
    return roles


def roles_for_training(source: Source, options: ReadOptions, needs_target: bool) -> Roles:
    roles = _set_aside(source, options)
    if needs_target and roles.target is None and not (options.labels or source.has_labels) and roles.features:
        if source.rows_are_samples:
            annotations = (source.names or [])[source.width - source.n_annotations :]
            choice = f"--target, such as {quote_some(annotations, 8)}, or " if annotations else ""
            raise ValueError(f"it does not say what the labels are; give {choice}--labels")
        roles.target = roles.features.pop()
    if not roles.features:
        raise ValueError(
            f"no column is left to learn from, of {source.width:,} found"
            + ("; if there are more, give --delimiter" if source.width == 1 else "")
        )
    return roles


def roles_for_model(
    source: Source, schema: Schema, options: ReadOptions, target: str | None, needed: Iterable[int]
) -> Roles:
    """Match a file's columns to a model's.

    Args:
        target: The name of the model's label column.
        needed: The columns that the model tests. Matching by name gives -1 for others that are absent.
    """
    roles, found = _set_aside(source, options), look_up(target, source.names)
    annotations = range(source.width - source.n_annotations, source.width)
    if roles.target is None and len(found) == 1 and (found[0] in roles.features or found[0] in annotations):
        roles.target = found[0]
        roles.features = [j for j in roles.features if j != roles.target]
    # A model that was trained on a file with no header has the names `column 1`, `column 2` and so on.
    is_numbered = all(re.fullmatch(r"column [0-9]{1,12}", name) for name in schema.names or [""])
    may_guess_target = roles.target is None and not source.rows_are_samples
    if source.names and schema.names and not is_numbered:
        roles.features = _by_name(source, schema.names, roles.target, needed)
        unused = set(range(source.width)).difference(roles.aside, roles.features)
        if may_guess_target and target is None and unused == {source.width - 1} and -1 not in roles.features:
            roles.target = source.width - 1
        return roles

    spare = len(roles.features) - schema.n_columns
    if spare and is_numbered:
        trained = [column_number(name) - 1 for name in schema.names or ()]
        label = column_number(target) - 1 if re.fullmatch(r"column [0-9]{1,12}", target or "") else None
        full_width = max(*trained, label or 0) + 1
        if source.width == full_width:
            roles.features, roles.target = trained, label if roles.target is None else roles.target
            return roles
        if label is not None and source.width == full_width - 1:
            roles.features = [position - (position > label) for position in trained]
            return roles
    if may_guess_target and spare == 1 and not (source.has_labels or options.labels):
        roles.target = roles.features.pop()
    elif spare:
        raise ValueError(
            f"columns are matched by position, as the {'model' if source.names else 'file'} has no names, "
            f"but there are {len(roles.features):,} and the model has {schema.n_columns:,}"
            + ("; name the others in --target, --id or --ignore" if spare > 0 else "")
        )
    if source.names or not (schema.names is None or is_numbered):
        roles.remarks.append("matched columns by position")
    return roles


def _by_name(source: Source, wanted: list[str], target: int | None, needed: Iterable[int]) -> list[int]:
    exact = {column_name(source, j): j for j in range(source.width) if j != target}
    loose: dict[str, list[int]] = {}
    if not all(name in exact for name in wanted):
        for name in exact.keys() - set(wanted):
            loose.setdefault(name_key(name), []).append(exact[name])
    found = [[exact[name]] if name in exact else loose.pop(name_key(name), []) for name in wanted]
    if absent := [wanted[i] for i in needed if len(found[i]) != 1]:
        hint = "" if any(found) or source.rows_are_samples else "; if the first row is data, give --no-header"
        raise ValueError(f"the model needs column{'s' * (len(absent) > 1)} {quote_some(absent)}{hint}")
    return [positions[0] if len(positions) == 1 else -1 for positions in found]
