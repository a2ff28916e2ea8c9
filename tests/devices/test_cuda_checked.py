"""The kernels under the simulator's checks: no race, overrun, unwritten read or stray barrier."""

import inspect

import numpy as np
import pytest
import scipy.sparse

from gpuami import AID3Classifier, AMIForestClassifier, AMITreeClassifier, score_features
from tests.devices.every_kernel import all_kernels, run_every_kernel
from tests.tables import random_table, real_table

READ_WRITE, WRITES, EQUAL_WRITES = "race of read and write", "race of writes", "race of equal writes"

# Races that cannot change a result. Each is on single aligned values, which a GPU never tears.
ALLOWED = {
    # Flags are only ever raised, and are read after the kernel.
    ("bin_tiles", "flags"): {EQUAL_WRITES},
    # CuPy's `flatnonzero`: a lane overwrites the shared sum that the next lane has read. A shuffle of
    # what was read lies between the two, and the checks do not take a shuffle for a barrier.
    ("cupy_nonzero_kernel_incomplete_scan", None): {READ_WRITE},
}


def memory_of(finding):
    """The name of the argument in which one of our kernels has a fault."""
    from gpuami.devices.cuda.jit.binding import unpacked

    kernel = all_kernels().get(finding.kernel)
    if kernel is None or finding.argument < 0:
        return None
    names = []
    for name, parameter in inspect.signature(kernel.function).parameters.items():
        names += unpacked(name, parameter.annotation, {})[0]
    return names[finding.argument]


@pytest.fixture
def faults_of(cupy, driver, monkeypatch):
    """Runs a job under the checks, and gives the findings that are not allowed."""
    # Arrays that share an allocation could overrun into each other unseen.
    monkeypatch.setattr(
        "gpuami.devices.cuda.store.send_packed",
        lambda arrays: [cupy.asarray(array, order="C") for array in arrays],
    )

    def faults_of(job):
        with driver.checking() as findings:
            job()
        named = ((finding, memory_of(finding)) for finding in findings)
        return [
            (found, name) for found, name in named if found.kind not in ALLOWED.get((found.kernel, name), ())
        ]

    return faults_of


def deep_tree():
    """Small nodes are sorted, and large ones counted."""
    AMITreeClassifier(prune=False, device="cuda").fit(*real_table(0, 1500, 11, n_classes=5))


def categories():
    X, y = random_table(1, n=900, d=5, n_classes=4, most_values=300)
    for kind in AMITreeClassifier, AID3Classifier:
        kind(categorical_features=[0, 1, 4], device="cuda").fit(X, y).predict(X + 1)


def redraws():
    """Nodes draw again, and then search their raw values."""
    X, y = real_table(2, 300, 2)
    X = np.column_stack([X, y + np.arange(300) % 5, np.zeros((300, 6))])
    AMIForestClassifier(2, 0, max_features=1, max_bins=4, categorical_features=[2], device="cuda").fit(X, y)


def weights():
    """Rows repeat, so that some children have no place in the table of the expected MI."""
    X, y = random_table(5, n=500, d=4, most_values=40)
    tree = AMITreeClassifier(prune=False, max_depth=4, categorical_features=[0], device="cuda")
    tree.fit(X, y, sample_weight=1 + y, frequency=1 + np.arange(500) % 7)


def genotypes():
    """Blocks of 32 columns overhang the table's 37."""
    X, y = real_table(2, 3001, 37)
    X = np.digitize(X, [-0.5, 0.5]).astype(np.uint8)
    AMITreeClassifier(prune=False, max_depth=3, device="cuda").fit(X, y)
    score_features(X, y, groups=np.arange(len(y)) % 3, device="cuda")


def sparse_columns():
    X, y = real_table(3, 800, 30)
    X = scipy.sparse.csr_array(np.where(abs(X) < 1.1, 0, X.round()))
    AMITreeClassifier(prune=False, max_depth=3, device="cuda").fit(X, y)


def streamed_codes():
    X, y = real_table(4, 2000, 600)
    X = np.digitize(X, [-0.5, 0.5]).astype(np.uint8)
    AMITreeClassifier(prune=False, max_depth=2, device="cuda", memory_limit="1MB").fit(X, y)


@pytest.mark.parametrize(
    "job",
    [run_every_kernel, deep_tree, categories, redraws, weights, genotypes, sparse_columns, streamed_codes],
)
def test_kernels_have_no_faults(faults_of, job):
    assert faults_of(job) == []


@pytest.mark.parametrize("race", list(ALLOWED))
def test_each_allowed_race_still_happens(faults_of, monkeypatch, race):
    monkeypatch.delitem(ALLOWED, race)
    X, y = real_table(0, 2000, 4)
    X = X.round(2) + 9  # values repeat in a column
    tree = AMITreeClassifier(max_depth=1, device="cuda")
    faults = faults_of(lambda: (tree.fit(X, y), tree.fit(scipy.sparse.csr_array(X), y)))
    assert {(found.kernel, name) for found, name in faults} == {race}
