"""The model file: a ZIP archive of one JSON header and flat arrays. docs/model-file.md describes it.

Each field of `Model`, and of the dataclasses in it, is stored under its own name: an array as a member, if
`DTYPES` gives its type, and any other value in the header. So a new field needs only its line in `DTYPES` or
`_BY_COLUMN`, if any, its check in `checks.py`, and its value in `migration.py` if the default will not do.
"""

import hashlib
import io
import json
import os
import re
import zipfile
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuami.data.schema import Notation, Schema
from gpuami.devices.memory import Budget
from gpuami.devices.trees import Trees, stored_fields
from gpuami.files.atomic import atomic_write
from gpuami.rules.common import Branches
from gpuami.tree.baseline import DECILES, N_BINS
from gpuami.tree.checks import check_model, require
from gpuami.tree.migration import completed, upgrade
from gpuami.tree.model import Baseline, Model
from gpuami.tree.orders import Order

FORMAT = 3
HEADER = "model.json"
# The format fixes the types, so that a file declares no sizes: an array is as long as its bytes.
DTYPES = {
    "kinds": "u1",
    "categorical": "u1",
    "float_bits": "u1",
    "class_weight": "<f8",
    "calibration": "<f8",
    "earned": "<f8",
    "shares": "<f2",
    "deciles": "<f8",
    "categories": "<c16",
    "n_others": "<i8",
    "novelty": "<f8",
    "parent": "<i4",
    "column": "<i4",
    "missing": "<i4",
    "adjusted_gain": "<f8",
    "first": "<i8",
    "count_first": "<i8",
    "low": "<f8",
    "high": "<f8",
    "child": "<i4",
    "count_class": "<i4",
    "count": "<i8",
    "effective": "<f8",
    "scale": "<f8",
    "rate": "<f8",
}
# Dicts by a column's position. JSON's keys are text, so each is stored as a list of (position, value).
_BY_COLUMN = ["vocabularies", "units", "years", "date_orders", "first_years", "largest_shares"]
_BY_COLUMN += ["allele_frequencies", "orders", "latest"]
_FIXED_WIDTH = re.compile(r"[<>|](b1|[iu][1248]|f[248]|[US][1-9]\d*|[mM]8\[([1-9]\d*)?[A-Za-z]+\])")
_DIGEST_LENGTH = 64
_FIRST_NAME = 30  # where a ZIP archive names its first member


def save_model(model: Model, path: str | os.PathLike[str]) -> None:
    """Write a model atomically. The same model always gives the same bytes."""
    try:
        check_model(model)
        classes, class_bytes = _pack_classes(model.classes)
    except ValueError as error:
        raise ValueError(f"the model cannot be saved: {error}") from None
    values = model.trees.branches._asdict()
    for part in filter(None, (model, model.schema, model.schema.notation, model.trees, model.baseline)):
        values |= stored_fields(part)
    del values["schema"], values["notation"], values["trees"], values["branches"], values["baseline"]
    del values["out_of_bag_votes"]
    values |= {"format": FORMAT, "classes": classes}
    values |= {name: sorted(values.get(name, {}).items()) for name in _BY_COLUMN}
    header = {name: value for name, value in values.items() if name not in DTYPES}
    # Escapes would not do for surrogates: JSON joins two adjacent ones into one character.
    text = json.dumps(header, sort_keys=True, ensure_ascii=False, separators=(",", ":"), default=_plain)
    members = {HEADER: text.encode("utf-8", "surrogatepass"), "classes": class_bytes}
    for name, dtype in DTYPES.items():
        if values.get(name) is not None:
            members[name] = np.asarray(values[name], dtype).tobytes()
    with atomic_write(path, "wb") as file:
        file.write(_seal(members))


def load_model(path: str | os.PathLike[str]) -> Model:
    """Read and check a model. A file that is foreign, cut off, edited or too new raises `ValueError`."""
    with Path(path).open("rb") as file:
        start = file.read(_FIRST_NAME + len(HEADER))
        if not (start.startswith(b"PK\x03\x04") and start.endswith(HEADER.encode())):
            raise ValueError(f"{path} is not a gpuami model file")
        data = start + file.read()
    try:
        archive = zipfile.ZipFile(io.BytesIO(data))
        header = json.loads(_read(archive, HEADER).decode("utf-8", "surrogatepass"))
        version = header["format"]
        require(type(version) is int and version >= 1, "the format is unknown")
        # A later format may be sealed differently, so its number is read before the checksum.
        if version <= FORMAT:
            require(_digest(data) == data[-_DIGEST_LENGTH:], "the checksum does not match")
            n_bytes = sum(entry.file_size for entry in archive.infolist())
            Budget.of_host(None).reserve("the model", 2 * n_bytes)
            return _unpack(header, {name: _read(archive, name) for name in archive.namelist()})
    except MemoryError:
        raise
    except Exception as error:  # zipfile, zlib, json and NumPy raise many kinds on bytes that make no sense
        reason = error if type(error) is ValueError else "it is incomplete or malformed"
        raise ValueError(f"{path} is damaged, cut off or edited: {reason}") from error
    raise ValueError(f"{path} has model format {version}, newer than format {FORMAT}: upgrade gpuami")


def _seal(members: dict[str, bytes]) -> memoryview:
    """An archive whose comment, which ends the file, is the digest of all that comes before it."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.comment = b"sha256:" + bytes(_DIGEST_LENGTH)
        for name, content in members.items():
            entry = zipfile.ZipInfo(name)  # dated 1980
            entry.create_system, entry.external_attr = 3, 0o644 << 16  # as on Unix, on every system
            method = zipfile.ZIP_STORED if name == HEADER else zipfile.ZIP_DEFLATED
            archive.writestr(entry, content, method, compresslevel=1)
    data = buffer.getbuffer()
    data[-_DIGEST_LENGTH:] = _digest(data)
    return data


def _digest(data: bytes | memoryview) -> bytes:
    return hashlib.sha256(memoryview(data)[:-_DIGEST_LENGTH]).hexdigest().encode()


def _read(archive: zipfile.ZipFile, name: str) -> bytes:
    """A member's bytes. The header stays plain, so that every release can read a format's number."""
    methods = (zipfile.ZIP_STORED,) if name == HEADER else (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
    require(archive.getinfo(name).compress_type in methods, f"{name} is compressed in another way")
    return archive.read(name)


def _made_of(kind: Any, values: dict[str, Any], **others: Any) -> Any:
    """A dataclass, from those of the values that are its fields."""
    return kind(**{each.name: values[each.name] for each in fields(kind) if each.name in values} | others)


def _unpack(header: dict[str, Any], members: dict[str, bytes]) -> Model:
    upgrade(header, members)
    values = {name: value for name, value in header.items() if name not in DTYPES}
    values |= {name: dict(header.get(name, ())) for name in _BY_COLUMN}
    for name in DTYPES.keys() & members.keys():
        dtype = np.dtype(DTYPES[name])
        values[name] = np.frombuffer(members[name], dtype).astype(dtype.newbyteorder("="))
    values["categorical"] = values["categorical"] != 0
    values["years"] = {column: (first, last) for column, (first, last) in values["years"].items()}
    values["orders"] = {
        column: Order(np.array(listed, np.float64), np.array(ranks, np.int32), others)
        for column, (listed, ranks, others) in values["orders"].items()
    }
    if values.get("alleles") is not None:
        values["alleles"] = np.array(values["alleles"], object).reshape(-1, 2)
    baseline = None
    if "shares" in values:
        shapes = {"shares": (-1, N_BINS), "deciles": (-1, DECILES - 1)}
        baseline = _made_of(Baseline, values | {name: values[name].reshape(shapes[name]) for name in shapes})
    schema = _made_of(Schema, values, notation=_made_of(Notation, values))
    classes = _unpack_classes(header["classes"], members["classes"])
    trees = _made_of(Trees, values, branches=Branches(*(values[name] for name in Branches._fields)))
    model = _made_of(Model, values, schema=schema, classes=classes, trees=trees, baseline=baseline)
    check_model(model)
    return completed(model, header, members)


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    raise TypeError(f"the model cannot be saved: a parameter of type {type(value).__name__} is not JSON")


def _pack_classes(classes: NDArray[Any]) -> tuple[dict[str, Any], bytes]:
    """The header's entry and the member. Labels of no fixed width go in the header."""
    if classes.dtype.kind in "OT":
        labels = [label.item() if isinstance(label, np.generic) else label for label in classes]
        _check_labels(labels)
        return {"dtype": classes.dtype.kind, "labels": labels}, b""
    require(_FIXED_WIDTH.fullmatch(classes.dtype.str), f"labels of type {classes.dtype} are not supported")
    return {"dtype": classes.dtype.str}, classes.tobytes()


def _unpack_classes(entry: dict[str, Any], content: bytes) -> NDArray[Any]:
    if entry["dtype"] in ("O", "T"):
        _check_labels(entry["labels"])
        return np.array(entry["labels"], entry["dtype"])
    require(_FIXED_WIDTH.fullmatch(entry["dtype"]), "the labels' type is unknown")
    return np.frombuffer(content, entry["dtype"]).copy()


def _check_labels(labels: list[Any]) -> None:
    plain = all(isinstance(label, str | int | float) for label in labels)
    require(plain, "labels in an object array must be text, numbers or booleans")
