"""Files of every format give the answers that they gave when they were saved."""

import json
from dataclasses import replace

import numpy as np
import pytest

from gpuami.tree.file import FORMAT, load_model, save_model
from tests.tree.saved import cases

FORMATS = sorted(int(folder.name.removeprefix("format")) for folder in cases.HERE.glob("format*"))
NAMES = [*cases.PYTHON, *cases.COMMANDS]


def saved(version, name):
    return cases.HERE / f"format{version}" / f"{name}.gpuami"


def assert_answers(version, name, path):
    expected = json.loads(saved(version, name).with_name("answers.json").read_text())[name]
    found = cases.answers_of(name, path)
    assert json.dumps(found["classes"]) == json.dumps(expected["classes"])  # 1 is neither "1" nor True
    for form, answer in expected["rows"].items():
        if answer is None and form in ("respelled", "parsed"):  # 1 is "01" or "TRUE", and so is unseen
            assert found["rows"][form] is not None, form
        elif answer is None:
            assert found["rows"][form] is None, form
        else:
            assert found["rows"][form][0] == answer[0], form
            np.testing.assert_allclose(found["rows"][form][1], answer[1], rtol=1e-14, err_msg=form)


@pytest.mark.parametrize(
    ("version", "name"),
    [(v, name) for v in FORMATS for name in NAMES if v >= cases.FIRST_FORMAT.get(name, 1)],
)
def test_a_saved_model_answers_as_it_did_even_if_saved_again(version, name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if name in cases.COMMANDS:
        cases.write_files()
    assert_answers(version, name, saved(version, name))
    save_model(load_model(saved(version, name)), "again.gpuami")
    assert_answers(version, name, "again.gpuami")


@pytest.mark.parametrize("name", NAMES)
def test_the_bytes_depend_on_the_model_alone(name, tmp_path):
    path = saved(FORMAT, name)
    save_model(load_model(path), tmp_path / "again.gpuami")
    assert (tmp_path / "again.gpuami").read_bytes() == path.read_bytes()


def test_the_files_of_format_3_use_what_it_added():
    tree, forest = (load_model(saved(3, name)) for name in ("shops-monotone", "shops-forest"))
    assert tree.orders and tree.baseline.latest and len(tree.trees.rate)
    assert forest.orders and forest.earned.any() and forest.least_split > 2


def test_format_1_gets_its_rule_for_rare_classes():
    rules = {name: load_model(saved(1, name)).rare_rows for name in cases.PYTHON if name.startswith("rare")}
    assert rules == {"rare": 10, "rare-unpruned": 0, "rare-balanced": 0, "rare-forest": 0}


def test_probabilities_follow_the_recorded_rule_and_not_the_settings():
    model = load_model(saved(2, "rare"))
    shares = model.node_probabilities()
    assert (replace(model, params={"prune": False}).node_probabilities() == shares).all()
    assert (replace(model, rare_rows=0).node_probabilities() != shares).any()
