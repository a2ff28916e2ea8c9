import hashlib
import io
import json
import pickle
import zipfile
from dataclasses import fields, is_dataclass, replace

import numpy as np
import pytest
from scipy.sparse import csr_array

import gpuami
from gpuami.data.schema import DURATION, Kind, Notation, Schema
from gpuami.devices.trees import concatenate
from gpuami.exports import to_rules, to_text
from gpuami.tree.baseline import blank_baseline
from gpuami.tree.file import DTYPES, load_model, save_model
from tests.exports import handmade
from tests.exports.handmade import INF, above, every_form, small_forest
from tests.tables import assert_same_model
from tests.tree.saved import cases

TREE, FOREST = (cases.HERE / f"handmade-{name}.gpuami" for name in ("tree", "forest"))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.gpuami"


def plain(value):
    """Dataclasses as dicts. NumPy 2.0 crashes on the deep copy of a StringDType array that `asdict` makes."""
    if is_dataclass(value):
        return {field.name: plain(getattr(value, field.name)) for field in fields(value)}
    return list(map(plain, value)) if isinstance(value, list) else value


def assert_round_trip(model, path):
    save_model(model, path)
    first, loaded = path.read_bytes(), load_model(path)
    np.testing.assert_equal(plain(loaded), plain(model), strict=True)
    save_model(loaded, path)
    assert path.read_bytes() == first
    return loaded


def members_of(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def write_sealed(path, members, compression=zipfile.ZIP_STORED):
    """Write a file with a right checksum, from the documented format alone."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", compression) as archive:
        archive.comment = b"sha256:" + bytes(64)
        for name, content in members.items():
            archive.writestr(name, content)
    body = buffer.getvalue()[:-64]
    path.write_bytes(body + hashlib.sha256(body).hexdigest().encode())


def with_header(members, **changes):
    return members | {"model.json": json.dumps(json.loads(members["model.json"]) | changes).encode()}


def with_entry(members, name, position, value):
    array = np.frombuffer(members[name], DTYPES.get(name, "<f8" if name == "merit" else "<i4")).copy()
    array[position] = value
    return members | {name: array.tobytes()}


def test_a_format_1_tree_still_opens():
    model = load_model(TREE)
    assert (model.algorithm, model.target, model.shrinkage) == ("ami", "kind", 1.0)
    assert (model.params, model.out_of_bag_accuracy) == ({"max_depth": None}, None)
    assert model.classes.tolist() == ["007", "1.50", "it's"]
    assert model.class_weight.tolist() == [1, 1, 1]
    assert model.schema.names == ["size", '5" <pipe> & co\\', "day", "member"]
    assert model.schema.kinds.tolist() == [Kind.NUMBER, Kind.TEXT, Kind.DATE, Kind.BOOLEAN]
    assert model.schema.categorical.tolist() == [False, True, False, True]
    assert model.schema.vocabularies == {1: ["NA", "None", "O'Neil", "x,y"]}
    tree, day = model.tree, 1577836800
    assert tree.parent.tolist() == [-1, 0, 0, 1, 1, 2, 2, 2, 3, 3, 6, 6, 6, 9, 9]
    assert tree.column.tolist() == [0, 1, 0, 2, -1, -1, 3, -1, -1, 0, -1, -1, -1, -1, -1]
    assert [array.tolist() for array in tree.branches] == [
        [0, 2, 5, 8, 10, 10, 10, 12, 12, 12, 13, 13, 13, 13, 13, 13],
        [-INF, above(2.5), 0, 2, 3, -INF, above(4), above(7.25), -INF, above(day), 0, 1, -INF],
        [2.5, INF, 0, 2, 3, 3, 7.25, INF, day, INF, 0, 1, INF],
        [1, 2, 3, 4, 3, 5, 6, 7, 8, 9, 10, 11, 13],
        [1, 4, -1, -1, -1, -1, 12, -1, -1, 14, -1, -1, -1, -1, -1],
    ]
    counts = csr_array((tree.count, tree.count_class, tree.count_first))
    assert counts.toarray().T.tolist() == [
        [14, 5, 9, 5, 0, 0, 2, 7, 5, 0, 2, 0, 0, 0, 0],
        [19, 13, 6, 4, 9, 0, 6, 0, 0, 4, 0, 6, 0, 4, 0],
        [13, 4, 9, 3, 1, 8, 1, 0, 0, 3, 0, 0, 1, 0, 3],
    ]
    assert tree.adjusted_gain.tolist() == [1.5, 1.5, 1.5, 1.5, 0, 0, 1.5, 0, 0, 1.5, 0, 0, 0, 0, 0]


def test_a_format_1_forest_still_opens():
    model = load_model(FOREST)
    assert (model.algorithm, model.out_of_bag_accuracy) == ("forest", 0.75)
    assert model.params == {"n_estimators": 2, "min_samples_split": 2}
    assert model.classes.tolist() == [-7, 40]
    assert [tree.parent.tolist() for tree in model.trees] == [[-1, 0, 0], [-1]]
    assert [tree.branches.high.tolist() for tree in model.trees] == [[0.1, INF], []]
    assert [tree.count.tolist() for tree in model.trees] == [[3, 2, 3, 2], [1, 4]]


def test_many_categories_take_little_room(path):
    rng = np.random.default_rng(0)
    X = np.column_stack(
        [rng.integers(400, size=3000), rng.integers(9, size=3000) * 20_000, rng.integers(9, size=3000) / 4]
    )
    fitted = gpuami.AMIForestClassifier(2, 0, max_depth=8, categorical_features="all", device="numpy").fit(
        X, X[:, 0] % 7 < X[:, 2]
    )
    fitted.save(path)
    assert_same_model(gpuami.load(path), fitted)
    with zipfile.ZipFile(path) as archive:
        n_bytes = sum(archive.getinfo(name).compress_size for name in ("low", "high", "child"))
    assert n_bytes < 8 * len(fitted.model_.trees.branches.low)


def full_model():
    """One with every field that a file can hold."""
    model = load_model(TREE)
    schema = replace(
        model.schema,
        units={0: "%"},
        alleles=np.array([["A", "G"], ["C", "TTA"], ["0", "é"], ["", "G"]], object),
        text_names=False,
        float_bits=np.array([32, 64, 64, 64], np.uint8),
        years={2: (1955, 2020)},
        notation=Notation(",", {2: "dmy"}, {2: 1930}, {0: 0.75}),
        checks_units=True,
    )
    model = replace(model, schema=schema, rare_rows=7.5, spellings=["a", "b", "c"])
    baseline = replace(blank_baseline(model), n_sampled=40, n_others=np.arange(4))
    baseline.shares[:], baseline.deciles[:] = 1 / 64, np.arange(9)
    return replace(model, baseline=baseline)


@pytest.fixture
def full(tmp_path):
    save_model(full_model(), tmp_path / "full.gpuami")
    return members_of(tmp_path / "full.gpuami")


def test_every_field_round_trips(path):
    model = full_model()
    assert_round_trip(model, path)
    timed = replace(model.schema, units={0: DURATION}, notation=Notation(first_years={2: None}))
    assert_round_trip(replace(model, schema=timed), path)
    leaf = handmade.model_of({0: 5})
    assert_round_trip(replace(leaf, baseline=blank_baseline(leaf)), path)


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        ({"rare_rows": -1}, "rare classes"),
        ({"spellings": ["a"]}, "spellings"),
        ({"checks_units": 3}, "rules for reading"),
        ({"text_names": None}, "names' type"),
        ({"alleles": ["A", "G"]}, "alleles do not match"),
        ({"alleles": [1] * 8}, "allele is not text"),
        ({"units": [[1, "%"]]}, "unit is wrong"),
        ({"units": [[0, "kg"]]}, "unit is wrong"),
        ({"units": [[-4, "%"]]}, "unit is wrong"),
        ({"years": [[2, [1955, 10**30]]]}, "years is wrong"),
        ({"decimal": ";"}, "decimal mark"),
        ({"date_orders": [[2, "ydm"]]}, "date order"),
        ({"first_years": [[2, "1930"]]}, "first year"),
        ({"largest_shares": [[0, -1]]}, "percentage"),
        ({"float_bits": bytes([32])}, "precisions do not match"),
        ({"float_bits": bytes([8] * 4)}, "precision is unknown"),
        ({"shares": np.zeros(34, "f2").tobytes()}, "baseline does not match"),
        ({"shares": np.full(4 * 34, 2, "f2").tobytes()}, "baseline is out of range"),
        ({"n_sampled": 0}, "baseline has no rows"),
        ({"n_others": np.full(4, -1).tobytes()}, "values is out of range"),
        ({"categories": np.array([4 + 0j]).tobytes()}, "has no column"),
        ({"categories": np.array([1 + 2j, 1 + 1j]).tobytes()}, "out of order"),
    ],
)
def test_a_right_checksum_does_not_excuse_a_wrong_field(path, full, change, fault):
    write_sealed(path, full | change if change.keys() <= full.keys() else with_header(full, **change))
    with pytest.raises(ValueError, match=fault):
        load_model(path)


@pytest.mark.parametrize(
    "classes",
    [
        np.array([-7, 40], np.int8),
        np.array([1, 2**64 - 1], np.uint64),
        np.array([1, 2], ">i4"),
        np.array([0.1, 1.5], np.float32),
        np.array([0.1, above(0.1)]),
        np.array([False, True]),
        np.array(["007", "é\n😀"], "U9"),
        np.array([b"a", b"bc"]),
        np.array(["", "a\0"], object),
        np.array([1, 2**70], object),
        np.array([False, True], object),
        np.array(["a", "b"], np.dtypes.StringDType()),
        np.array(["1969-01-01", "2020-02-29"], "M8[D]"),
        np.array([1, 2], "M8[ns]"),
    ],
    ids=lambda classes: str(classes.dtype),
)
def test_labels_keep_their_values_and_type(path, classes):
    loaded = assert_round_trip(replace(small_forest(), classes=classes), path)
    assert loaded.classes.dtype == classes.dtype
    assert list(map(type, loaded.classes)) == list(map(type, classes))


def test_any_text_and_settings_round_trip(path):
    texts = ["", "\0", " a", "NA", "None", "x,y", "\ud83d\ude00", "😀"]
    params = {"class_weight": {"a": 0.1}, "seed": 2**70, "columns": ["a", 1], "prune": True}
    model = handmade.model_of({0: 2**40}, columns={"\n\ud800": texts, "": []}, params=params)
    assert_round_trip(replace(model, class_weight=np.array([0, 1 / 3]), shrinkage=0.1), path)


def test_random_deep_and_wide_models_round_trip(path):
    wide = Schema(np.zeros(10**6, np.uint8), np.zeros(10**6, bool))
    trees = [handmade.random_model(seed).tree for seed in range(100)]
    assert_round_trip(replace(every_form(), algorithm="forest", trees=concatenate(trees)), path)
    assert_round_trip(replace(small_forest(), schema=wide), path)
    assert assert_round_trip(handmade.chain(3000), path).tree.depth == 3000


def test_a_model_that_could_not_be_read_back_is_not_written(path):
    with pytest.raises(ValueError, match=r"cannot be saved.*labels"):
        save_model(replace(small_forest(), classes=np.array([b"a", b"b"], object)), path)
    with pytest.raises(TypeError, match="not JSON"):
        save_model(replace(small_forest(), params={"seed": np.random.default_rng(0)}), path)
    assert not path.exists()


@pytest.mark.parametrize("content", [b"", b"a,b\n1,2\n" * 9, pickle.dumps({"format": 1})])
def test_a_foreign_file_is_refused(path, content):
    path.write_bytes(content)
    with pytest.raises(ValueError, match=r"model\.gpuami is not a gpuami model file"):
        load_model(path)


def test_every_cut_and_every_changed_byte_is_refused(path):
    data, rng = FOREST.read_bytes(), np.random.default_rng(0)
    for at in range(len(data)):
        changed = data[:at] + bytes([data[at] ^ int(rng.integers(1, 256))]) + data[at + 1 :]
        for content in (data[:at], changed):
            path.write_bytes(content)
            with pytest.raises(ValueError, match=r"damaged, cut off or edited|not a gpuami model"):
                load_model(path)
            path.unlink()  # overwriting makes some file systems flush


def test_an_edit_made_with_a_zip_tool_is_refused(path):
    with zipfile.ZipFile(path, "w") as archive, zipfile.ZipFile(TREE) as original:
        archive.comment = original.comment
        for name, content in with_entry(members_of(TREE), "high", 0, 2.0).items():
            archive.writestr(name, content)
    with pytest.raises(ValueError, match="checksum"):
        load_model(path)


def test_a_newer_format_asks_for_an_upgrade(path):
    write_sealed(path, {"model.json": b'{"format": 4}'})
    with pytest.raises(ValueError, match=r"format 4, newer.*upgrade gpuami"):
        load_model(path)


def test_a_file_that_would_unpack_beyond_the_memory_is_refused(path, monkeypatch):
    save_model(replace(full_model(), schema=Schema(np.zeros(10**6, np.uint8), np.zeros(10**6, bool))), path)
    monkeypatch.setattr("gpuami.devices.memory.available_memory", lambda: 10**6)
    assert path.stat().st_size < 10**5
    with pytest.raises(MemoryError, match="memory for the model"):
        load_model(path)


def test_a_compressed_header_and_deep_nesting_are_refused(path):
    write_sealed(path, members_of(TREE), zipfile.ZIP_DEFLATED)
    with pytest.raises(ValueError, match="compressed"):
        load_model(path)
    write_sealed(path, {"model.json": b"[" * 100_000})
    with pytest.raises(ValueError, match="malformed"):
        load_model(path)


@pytest.mark.parametrize(
    ("name", "position", "value", "fault"),
    [
        ("n_nodes", 0, 2**31 - 1, "lengths disagree"),
        ("n_counts", 0, 0, "is empty"),
        ("parent", 3, 3, "parent is wrong"),
        ("parent", 9, 2, "breadth-first"),
        ("column", 0, 4, "column that does not exist"),
        ("column", 4, 0, "wrong children"),
        ("child", 0, 0, "out of its tree"),
        ("child", 0, 15, "out of its tree"),
        ("child", 0, 3, "another node's child"),
        ("missing", 4, 8, "another node's child"),
        ("missing", 0, -2, "out of its tree"),
        ("child", 1, 1, "no branch leads"),
        ("low", 0, np.nan, "interval is empty"),
        ("low", 1, 2.5, "intervals are out of order"),
        ("high", 4, 4, "not in the vocabulary"),
        ("count_class", 2, 3, "class that does not exist"),
        ("count_class", 1, 0, "classes are out of order"),
        ("count", 0, 0, "not positive"),
        ("count", 0, 2**63 - 1, "too many rows"),
        ("merit", 0, np.inf, "not finite"),
        ("class_weight", 0, -1, "negative"),
        ("kinds", 0, 9, "kind is unknown"),
        ("kinds", 3, Kind.TEXT, "vocabularies do not match"),
        ("categorical", 1, 0, "not categorical"),
    ],
)
def test_a_right_checksum_does_not_excuse_a_wrong_tree(path, name, position, value, fault):
    write_sealed(path, with_entry(members_of(TREE), name, position, value))
    with pytest.raises(ValueError, match=fault):
        load_model(path)


def is_refused_or_usable(path, members):
    """Whether the file loads. If it does, everything must work on it."""
    path.unlink(missing_ok=True)
    write_sealed(path, members)
    try:
        model = load_model(path)
    except ValueError as error:
        assert str(path) in str(error)
        return False
    for tree in model.trees:
        ends = [handmade.route(tree, row) for row in handmade.random_rows(0, 10)]
        np.testing.assert_allclose(replace(model, trees=tree).node_probabilities()[ends].sum(axis=1), 1)
    assert to_text(model)
    if model.algorithm != "forest":
        assert len(to_rules(model).splitlines()) == model.tree.n_leaves
    return True


@pytest.mark.parametrize("original", [TREE, FOREST, None], ids=["tree", "forest", "every field"])
def test_random_edits_to_arrays_are_refused_or_harmless(path, original, full):
    members, rng, outcomes = members_of(original) if original else full, np.random.default_rng(1), set()
    for _ in range(400):
        name = rng.choice([name for name in DTYPES if members.get(name)])
        dtype = np.dtype(DTYPES[name])
        extremes = [np.nan, INF, -INF, 0.5, 1e300] if dtype.kind == "f" else [2**31 - 1, -(2**31)]
        with np.errstate(over="ignore"):
            value = np.array(rng.choice([*range(-2, 17), *extremes])).astype(dtype)
        edited = with_entry(members, name, rng.integers(len(members[name]) // dtype.itemsize), value)
        if rng.random() < 0.1:
            edited[name] = edited[name][: rng.integers(len(edited[name]))]
        outcomes.add(is_refused_or_usable(path, edited))
    assert outcomes == {False, True}


@pytest.mark.parametrize("version", [1, 2, 3])
def test_any_header_value_is_refused_or_harmless(path, version, full):
    members = [members_of(TREE), members_of(cases.HERE / "format2/cli-ami.gpuami"), full][version - 1]
    values = [None, True, -1, 10**400, np.nan, "", "forest", [], [1.0], [[1]], [["b", "a"]], list("abcd"), {}]
    values += [{"dtype": dtype} for dtype in ("O", "V16", "<U0", "<U999999999", "<M8[0s]", ">U4", [], "<i8")]
    values += [
        {"dtype": "O", "labels": labels} for labels in ([1, "a", 2], [[1], [2], [3]], "abc", [1, 2, 3])
    ]
    keys = json.loads(members["model.json"])
    outcomes = {is_refused_or_usable(path, with_header(members, **{k: v})) for k in keys for v in values}
    assert outcomes == {False, True}
