from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy import stats

from gpuami.api.predict import predict
from gpuami.api.training import train
from gpuami.cli import main
from gpuami.cli.measuring import Problem
from gpuami.cli.measuring import compare as comparison
from gpuami.cli.measuring.compare import ALGORITHMS, TRIAL_COLUMNS, compare, learning_curves
from gpuami.devices import Hardware
from gpuami.files.reading import read_training

NUMPY = Hardware("numpy", 1)
QUICK = ["--runs", "2", "--device", "numpy"]


def mixed_frame(n=100):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"word": rng.choice(list("abcdefghijklmnop"), n), "size": rng.normal(size=n).round(2)}
    )
    frame["class"] = np.where((frame["word"] < "h") ^ (frame["size"] > 0.5), "yes", "no")
    frame.loc[::9, "size"] = np.nan
    return frame


def run(*arguments):
    return CliRunner().invoke(main, ["compare", *map(str, arguments)])


@pytest.fixture
def made_up():
    """Trials of three tables at two sizes, and their accuracies by (table, size, run, algorithm)."""
    accuracy = np.random.default_rng(1).uniform(0.6, 0.7, (3, 2, 6, 5))
    accuracy[..., 1] = accuracy[..., 0] - 0.1 * accuracy[..., 2]
    rows = [
        ("zyx"[t], 100 * (s + 1), r, list(ALGORITHMS)[a], value, 10 * a + s, (a + 1) * (1 + 99 * (r == 0)))
        for (t, s, r, a), value in np.ndenumerate(accuracy)
    ]
    return pd.DataFrame(rows, columns=TRIAL_COLUMNS), accuracy


def test_a_trial_is_a_fit_on_the_frames_first_shuffled_rows_tested_on_the_rest(tmp_path):
    frame = mixed_frame()
    frame.to_csv(tmp_path / "t.csv", index=False)
    trials = compare({"t": Problem.of(read_training(tmp_path / "t.csv"))}, [20, 50, 71], 2, 7, NUMPY)
    assert trials[["run", "rows", "algorithm"]].values.tolist() == [
        [run, rows, algorithm] for run in (0, 1) for rows in (20, 50) for algorithm in ALGORITHMS
    ]
    for trial in trials.itertuples():
        shuffled = frame.iloc[np.random.default_rng([7, trial.run]).permutation(100)]
        X, y, n = shuffled[["word", "size"]], shuffled["class"].to_numpy(), trial.rows
        model = train(X[:n], y[:n], trial.algorithm, hardware=NUMPY)
        assert trial.accuracy == (predict(model, X[n:], NUMPY) == y[n:]).mean()
        assert trial.leaves == model.tree.n_leaves


def test_processes_change_nothing_but_the_times(monkeypatch):
    monkeypatch.setattr(comparison, "FITS_PER_PROCESS", 1)
    problems = {"iris": Problem.of(read_training("iris"))}
    one, two = (compare(problems, [30], 3, 0, Hardware("numpy", n)).drop(columns="seconds") for n in (1, 2))
    pd.testing.assert_frame_equal(one, two)


def test_cells_hold_means_sample_variances_and_median_times(made_up):
    trials, accuracy = made_up
    cells = comparison.cells(trials)
    np.testing.assert_allclose(cells["accuracy"], accuracy.mean(axis=2).ravel())
    np.testing.assert_allclose(cells["variance"], accuracy.var(axis=2, ddof=1).ravel())
    assert cells["seconds"].tolist() == [1, 2, 3, 4, 5] * 6


def test_intervals_are_those_of_a_paired_t_test(made_up):
    trials, accuracy = made_up
    found = comparison.differences(trials).query("algorithm == 'ami' and rival == 'c45'")
    for table, rows, paired in [
        ("y", 200, accuracy[1, 1]),
        ("x", "all", accuracy[2].mean(axis=0)),
        ("all", "all", accuracy.mean(axis=(1, 2))),
    ]:
        [(mean, margin)] = found[(found["table"] == table) & (found["rows"] == rows)].values[:, -2:]
        expected = stats.ttest_rel(paired[:, 4], paired[:, 2]).confidence_interval()
        np.testing.assert_allclose([mean - margin, mean + margin], expected)


def test_tables_and_curves_put_each_figure_under_its_own_name(made_up):
    trials, accuracy = made_up
    means, variances, leaves, times, aid3, default, tally = (
        SimpleNamespace(header=each.header, rows=list(map(list, zip(*each.columns, strict=True))))
        for each in comparison.listings(trials)
    )
    assert means.header == ["Table", "Rows", "AID3", "ID3", "C4.5", "CART", "Default"]
    assert means.rows[1] == ["z", "200", *(f"{100 * a:.2f}" for a in accuracy[0, 1].mean(axis=0))]
    assert means.rows[-1][2:] == [f"{100 * a:.2f}" for a in accuracy.mean(axis=(0, 1, 2))]
    assert variances.rows[0][2] == f"{np.var(100 * accuracy[0, 0, :, 0], ddof=1):.2f}"
    assert leaves.rows[0] == ["z", "0.5", "10.5", "20.5", "30.5", "40.5"]
    assert times.rows[0][1] == "1,000.00"
    for table, leader, rival in ((aid3, 0, 4), (default, 4, 3)):
        assert table.header[-1] == list(ALGORITHMS.values())[rival]
        assert table.rows[1][-1].startswith(
            f"{100 * (accuracy[1, ..., leader] - accuracy[1, ..., rival]).mean():+.2f} ±"
        )
    against_id3 = {row[0]: row[1] for row in tally.rows}
    assert (against_id3["Cells: more accurate"], against_id3["Cells: less accurate"]) == ("6", "0")
    assert (against_id3["Cells: trains in less time"], against_id3["Time, as a multiple"]) == ("6", "0.50")

    panels = learning_curves(comparison.cells(trials)).axes
    assert [ax.get_title("left") for ax in panels] == ["z", "y", "x"]
    [line] = (line for line in panels[2].lines if line.get_label() == "CART")
    np.testing.assert_allclose(line.get_ydata(), 100 * accuracy[2, :, :, 3].mean(axis=1))


def test_the_command_takes_folders_and_samples_and_skips_sizes_that_do_not_fit(tmp_path):
    (data := tmp_path / "data").mkdir()
    mixed_frame(60).to_csv(data / "=small.csv.gz", index=False)
    mixed_frame(30).to_csv(data / "tiny.csv", index=False)
    (data / "index.json").write_text("[]")
    result = run(data, "iris", "--sizes", "40,20", *QUICK, "-o", tmp_path / "out")
    assert result.exit_code == 0, result.output
    assert "=small: skipping sizes 40," in result.stderr
    assert "tiny: skipping sizes 20, 40," in result.stderr
    trials, cells = (pd.read_csv(tmp_path / "out" / name) for name in ("trials.csv", "summary.csv"))
    assert cells[["table", "rows"]][::5].values.tolist() == [["'=small", 20], ["iris", 20], ["iris", 40]]
    means = trials.query("table == 'iris' and rows == 40").groupby("algorithm", sort=False)["accuracy"].mean()
    np.testing.assert_allclose(cells["accuracy"][-5:], means)
    assert ["iris", "40", *(f"{100 * a:.2f}" for a in means)] in map(str.split, result.stdout.splitlines())
    assert len(pd.read_csv(tmp_path / "out/differences.csv")) == 8 * (3 + 2 + 1)
    assert (tmp_path / "out/curves.png").read_bytes().startswith(b"\x89PNG")


def test_files_of_one_name_stay_apart(tmp_path):
    for folder in "ab":
        (tmp_path / folder).mkdir()
        mixed_frame().to_csv(tmp_path / folder / "t.csv", index=False)
    lines = run(tmp_path / "a", tmp_path / "b", "--sizes", "10", *QUICK).stdout.splitlines()
    assert [line.split()[0] for line in lines[2:4]] == [str(tmp_path / folder / "t.csv") for folder in "ab"]


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["iris"], 1, "no table has the 230 rows needed; give smaller --sizes"),
        (["iris", "--sizes", "20,0"], 2, "with commas between"),
        (["iris", "--runs", "1"], 2, "--runs"),
        (["empty"], 1, "empty: the folder holds no data files"),
        (["trials.csv", "-o", "."], 1, "would overwrite the input trials.csv"),
    ],
)
def test_mistakes_end_in_one_line(tmp_path, monkeypatch, arguments, code, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty").mkdir()
    mixed_frame().to_csv("trials.csv", index=False)
    result = run(*arguments)
    assert (result.exit_code, result.stdout) == (code, "")
    assert message in result.stderr.splitlines()[-1]
