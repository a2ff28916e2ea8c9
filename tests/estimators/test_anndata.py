"""An AnnData object gives what a frame of its `X` gives."""

import anndata
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy import sparse

import gpuami
from gpuami.cli import main

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(RNG.poisson(1, (90, 4)).astype(np.float32), columns=pd.Index(list("abcd"), object))
FRAME.index = pd.Index([f"cell{i}" for i in range(90)], object)
OBS = pd.DataFrame({"type": (FRAME.b > 0) + 2 * (FRAME.d > 1), "batch": np.arange(90) % 2})
NUMPY = {"device": "numpy"}


@pytest.fixture(params=["dense", "csr", "csc", "view", "backed dense", "backed csr"])
def cells(request, tmp_path):
    store = {"csr": sparse.csr_matrix, "csc": sparse.csc_matrix}.get(request.param[-3:], np.array)
    with pd.option_context("future.infer_string", False):  # anndata 0.12 cannot write pandas 3's text
        data = anndata.AnnData(store(FRAME.to_numpy()), OBS.copy(), pd.DataFrame(index=FRAME.columns))
        if "backed" in request.param:
            data.write_h5ad(tmp_path / "a.h5ad")
            return anndata.read_h5ad(tmp_path / "a.h5ad", backed="r")
    return data[:, :] if request.param == "view" else data


def test_functions(cells):
    scores = gpuami.score_features(FRAME, OBS.type, groups=OBS.batch, **NUMPY)
    assert np.array_equal(gpuami.score_features(cells, "type", groups="batch", **NUMPY), scores)
    assert np.array_equal(
        gpuami.pairwise_ami(cells, cells, **NUMPY), gpuami.pairwise_ami(FRAME, FRAME, **NUMPY)
    )
    tables = gpuami.contingency_tables(cells, "type", **NUMPY)
    assert np.array_equal(tables[1], gpuami.contingency_tables(FRAME, OBS.type, **NUMPY)[1])
    ranking = gpuami.rank_features(FRAME, OBS.type, strata=OBS.batch, **NUMPY)
    pd.testing.assert_frame_equal(gpuami.rank_features(cells, "type", strata="batch", **NUMPY), ranking)
    pairs = gpuami.interactions(FRAME, OBS.type, strata=OBS.batch, **NUMPY)
    pd.testing.assert_frame_equal(gpuami.interactions(cells, "type", strata="batch", **NUMPY), pairs)


@pytest.mark.parametrize(
    "model", [gpuami.AMITreeClassifier(**NUMPY), gpuami.AMIForestClassifier(3, random_state=0, **NUMPY)]
)
def test_classifiers(cells, model):
    expected = model.fit(FRAME, OBS.type).predict_proba(FRAME)
    model.fit(cells, "type")
    assert model.feature_names_in_.tolist() == list("abcd")
    assert np.array_equal(model.predict_proba(cells), expected)
    assert np.array_equal(model.predict_proba(cells.to_memory()[:, ::-1]), expected)
    assert model.score(cells, "type") == model.score(FRAME, OBS.type)
    assert np.array_equal(model.shap_values(cells), model.shap_values(FRAME))
    weighted = model.fit(FRAME, OBS.type, frequency=OBS.batch).predict_proba(FRAME)
    assert np.array_equal(model.fit(cells, "type", frequency="batch").predict_proba(cells), weighted)


def test_the_selector(cells):
    selector = gpuami.AMISelector(2, **NUMPY)
    kept = selector.fit_transform(cells, "type")
    assert selector.get_feature_names_out().tolist() == ["b", "d"]
    assert np.array_equal(kept.toarray() if sparse.issparse(kept) else kept, FRAME[["b", "d"]])
    with pytest.raises(ValueError, match="in the same order"):
        selector.transform(cells.to_memory()[:, ::-1])


def test_mistakes():
    cells = anndata.AnnData(FRAME, OBS)
    with pytest.raises(ValueError, match="no column 'kind'; it has 'type', 'batch'"):
        gpuami.score_features(cells, "kind")
    with pytest.warns(UserWarning, match="in another order"):
        gpuami.score_features(cells, OBS.type[::-1], **NUMPY)
    with pytest.raises(ValueError, match="has no X"):
        gpuami.score_features(anndata.AnnData(obs=OBS), "type")


@pytest.mark.parametrize("backed", [False, True])
@pytest.mark.parametrize("store", [np.array, sparse.csr_matrix])
@pytest.mark.parametrize("layer", ["counts", "raw"])
def test_layers(tmp_path, layer, store, backed):
    with pd.option_context("future.infer_string", False):
        counts = anndata.AnnData(store(FRAME.to_numpy()), OBS.copy(), pd.DataFrame(index=FRAME.columns))
        data = counts[:, : 4 if layer == "counts" else 2].copy()
        data.raw, data.layers["counts"], data.X = counts, data.X, store(np.zeros(data.shape, np.float32))
        data.write_h5ad(path := tmp_path / "a.h5ad")
        data = anndata.read_h5ad(path, backed="r") if backed else data
    for function in gpuami.score_features, gpuami.rank_features, gpuami.interactions:
        found, expected = function(data, "type", layer=layer, **NUMPY), function(counts, "type", **NUMPY)
        assert pd.DataFrame(found).equals(pd.DataFrame(expected))
    kept = gpuami.AMISelector(k=2, layer=layer, **NUMPY).fit_transform(data, "type")
    assert np.array_equal(sparse.csr_matrix(kept).toarray(), FRAME[["b", "d"]])
    CliRunner().invoke(main, ["train", str(path), "--target=type", f"--layer={layer}", f"--output={path}.m"])
    assert gpuami.load(f"{path}.m").score(data, "type") == 1
    with pytest.raises(ValueError, match="no layer 'count'; it has 'counts', 'raw'"):
        gpuami.rank_features(data, "type", layer="count")
    with pytest.raises(ValueError, match="layer is for an AnnData object"):
        gpuami.rank_features(FRAME, OBS.type, layer=layer)
