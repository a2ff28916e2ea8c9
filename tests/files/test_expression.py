"""AnnData, Matrix Market, and tables that have genes as rows."""

import gzip
import io

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.io import mmwrite

from gpuami.files.reading import ReadOptions, read_for_model, read_training

X = np.array([[0, 1, 5], [2, 0, 0], [0, 0, 7], [3, 4, 0]])
CELLS, GENES, TYPES = ["c1", "c2", "c3", "c4"], ["CD4", "CD8A", "PPBP"], ["T", "B", "T", "B"]
ROWS = [[*row, label] for row, label in zip(X.tolist(), TYPES, strict=True)]
BY_GENE = "gene,c1,c2,c3,c4\nCD4,0,2,0,3\nCD8A,1,0,0,4\nPPBP,5,0,7,0\n"
GCT = "#1.2\n3,4\nName,Description,c1,c2,c3,c4\nCD4,helper,0,2,0,3\nCD8A,na,1,0,0,4\nPPBP,x y,5,0,7,0\n"
GCT_1_3 = (
    "#1.3\n3,4,2,2\nid,entrez,symbol,c1,c2,c3,c4\ndose,na,na,1,1,5,5\ntype,na,na,T,B,T,B\n"
    "CD4,920,a,0,2,0,3\nCD8A,925,b,1,0,0,4\nPPBP,5473,c,5,0,7,0\n"
).replace(",", "\t")
FEATURE_COUNTS = (
    '# Program:featureCounts v2.0.6; Command:"featureCounts" "-a" "genes.gtf"\n'
    "Geneid,Chr,Start,End,Strand,Length,c1,c2,c3,c4\nCD4,12,10,90,+,81,0,2,0,3\n"
    "CD8A,2;2,5;70,9;80,-;-,16,1,0,0,4\nPPBP,4,7,9,-,3,5,0,7,0\n"
).replace(",", "\t")
SERIES = (
    '!Series_title,"Cells; a study"\n' + f'!Series_summary,"{"words " * 5000}"\n' * 20 + "\n"
    '!Sample_geo_accession,"c1","c2","c3","c4"\n!series_matrix_table_begin\n"ID_REF","c1","c2","c3","c4"\n'
    '"CD4",0,2,0,3\n"CD8A",1,0,0,4\n"PPBP",5,0,7,0\n!series_matrix_table_end\n'
).replace(",", "\t")


@pytest.fixture
def labels(files):
    return str(files.write("cell,type\nc4,B\nc3,T\nc2,B\nc1,T\n", "labels.csv"))


@pytest.fixture
def h5ad(files):
    def write(matrix=X, genes=GENES, **columns):
        obs = pd.DataFrame({"type": pd.Categorical.from_codes([1, 0, 1, 0], pd.Index(["B", "T"], object))})
        obs = obs.assign(batch=[1, 1, 2, 2], **columns).set_axis(pd.Index(CELLS, object))
        with h5py.File(path := files.folder / "a.h5ad", "w") as file:
            parts = {"X": matrix, "obs": obs, "var": pd.DataFrame(index=pd.Index(genes, object))}
            for key, part in parts.items():
                anndata.io.write_elem(file, key, part)
        return path

    return write


@pytest.fixture
def ten_x(files):
    def write(matrix=X.T, prefix="", features="features", genes=GENES, compress=False):
        (folder := files.folder / "counts").mkdir(exist_ok=True)
        mmwrite(folder / f"{prefix}matrix.mtx", sparse.coo_matrix(matrix))
        (folder / f"{prefix}barcodes.tsv").write_text("\n".join(CELLS) + "\n")
        lines = [f"ENSG{i}\t{gene}\tGene Expression\n" for i, gene in enumerate(genes)]
        (folder / f"{prefix}{features}.tsv").write_text("".join(lines))
        for path in list(folder.iterdir()) if compress else ():
            path.with_name(path.name + ".gz").write_bytes(gzip.compress(path.read_bytes()))
            path.unlink()
        return next(folder.glob("*.mtx*"))

    return write


@pytest.mark.parametrize("store", [np.float32, sparse.csr_matrix, sparse.csc_matrix])
def test_anndata_takes_labels_from_obs(files, h5ad, labels, store):
    path = h5ad(store(X))
    data = files.train(path, target="type", groups="batch")
    assert (data.names, data.ids.tolist(), data.groups.tolist()) == (GENES, CELLS, [1, 1, 2, 2])
    assert sparse.issparse(data.X) == (store is not np.float32)
    assert files.rows(path, target="type") == files.rows(path, labels=labels) == ROWS
    assert files.refusal(path).endswith("give --target, such as 'type', 'batch', or --labels")
    shuffled = h5ad(store(X[:, ::-1]), GENES[::-1])
    assert files.apply(data, shuffled) == X.tolist()
    [chunk] = read_for_model(shuffled, data.learn()[0], target="type", classes=["B", "T"])
    assert chunk.y.tolist() == TYPES


def test_anndata_with_gaps_and_repeated_names(files, h5ad):
    data = files.train(h5ad(genes=["A", "A", "CD4"], CD4=[0, np.nan, 1, 1]), target="obs.CD4")
    assert (data.names, data.y.tolist(), data.ids.tolist()) == (
        ["A", "A-1", "CD4"],
        [0, 1, 1],
        ["c1", "c3", "c4"],
    )


def test_hdf5_that_is_no_anndata(files, h5ad):
    with h5py.File(path := h5ad(), "a") as file:
        del file["X"]
    assert "has no matrix 'X'" in files.refusal(path)
    with h5py.File(path, "a") as file:
        file.create_dataset("X", (10**7, 10**7), "f4", chunks=True)
    assert "its matrix would take at least" in files.refusal(path)
    with h5py.File(path, "a") as file:
        del file["obs"]
    assert "this HDF5 file is not AnnData" in files.refusal(path)
    assert "not a readable AnnData file" in files.refusal(h5ad().read_bytes()[:2000])


@pytest.mark.parametrize(
    "form", [{}, {"compress": True}, {"prefix": "GSM1_", "features": "genes"}, {"matrix": X}], ids=str
)
def test_ten_x(files, ten_x, labels, form):
    path = ten_x(**form)
    data = files.train(path, labels=labels)
    assert (data.X.format, data.names, data.ids.tolist(), data.id_name) == ("csr", GENES, CELLS, "barcode")
    assert files.rows(path.parent, labels=labels) == files.rows(path, labels=labels, transpose=True) == ROWS
    assert files.apply(data, path) == X.tolist()


def test_ten_x_files_that_disagree(files, ten_x, labels):
    assert files.train(ten_x(genes=["A", "A", "A-1"]), labels=labels).names == ["A", "A-2", "A-1"]
    assert files.refusal(ten_x()).endswith("give --labels")
    path = ten_x(genes=GENES[:2])
    assert "features.tsv has 2 names" in files.refusal(path)
    path.with_name("features.tsv").unlink()
    assert "no file of features" in files.refusal(path)


@pytest.mark.parametrize("store", [np.array, sparse.coo_matrix])
def test_matrix_market_alone(files, store):
    in_order = str(files.write("\n".join(TYPES), "y.txt"))
    mmwrite(path := files.folder / "a.mtx", store(X))
    assert files.rows(path, labels=in_order) == ROWS
    mmwrite(path, store(X.T))
    assert files.rows(path, labels=in_order, transpose=True) == ROWS
    assert "not a readable Matrix Market" in files.refusal(path.read_bytes()[:-12])


def test_a_wrong_banner(files):
    content = "%%MatrixMarket matrix coordinate integer general\n1 2 2\n1 1 5.5\n1 2 1\n"
    assert files.rows(content) == [[5.5, 1]]
    for damaged in content.replace("coordinate", "coord"), content.replace("\n1 2 1\n", " 2"):
        assert "not a readable Matrix Market" in files.refusal(damaged)


def test_matrix_market_that_claims_much(files):
    banner = "%%MatrixMarket matrix coordinate real general\n"
    assert "entries would take" in files.refusal(banner + "9 9 9000000000000\n")
    assert "rows would take" in files.refusal(banner + "9000000000000 9 1\n1 1 1\n")


@pytest.mark.parametrize(
    "content",
    [
        BY_GENE,
        BY_GENE.removeprefix("gene"),
        BY_GENE.removeprefix("gene,").replace(",", "\t"),  # as R writes it
        BY_GENE.replace("\n", "\n,,,,\n"),
        GCT.partition("4\n")[2],
        FEATURE_COUNTS,
        FEATURE_COUNTS.partition("\n")[2].replace("\t", ","),
        BY_GENE.replace(",", ";").replace(";2;", ";2,0;"),
    ],
)
def test_genes_as_rows(files, labels, content):
    data = files.train(content, labels=labels, transpose=True)
    assert (data.names, data.ids.tolist()) == (GENES, CELLS)
    assert files.rows(content, labels=labels, transpose=True) == ROWS
    assert files.apply(data, content, transpose=True) == X.tolist()
    assert "('c1', 'c2', 'c3' and 1 more) are in its header; give --transpose" in files.refusal(
        content, labels=labels
    )


def test_names_in_the_last_column_and_a_row_of_totals(files, labels):
    moved = "c1,c2,c3,c4,gene\n0,2,0,3,CD4\n1,0,0,4,CD8A\n5,0,7,0,PPBP\n"
    assert files.train(moved, labels=labels, transpose=True).names == GENES
    assert files.rows(moved, labels=labels, transpose=True) == ROWS
    assert "line 5 is a row of totals" in files.refusal(
        BY_GENE + "Total,6,2,7,7\n", labels=labels, transpose=True
    )


def test_a_row_of_labels(files):
    content = BY_GENE + "type,T,B,T,B\n"
    assert files.rows(content, target="type", transpose=True) == ROWS
    assert files.refusal(content, transpose=True).endswith("--labels")


def test_genes_as_rows_of_other_kinds(files, labels):
    frame = pd.DataFrame(X.T, pd.Index(GENES, name="gene"), CELLS)
    frame.to_parquet(files.folder / "a.parquet")
    frame.to_excel(files.folder / "a.xlsx")
    for name in "a.parquet", "a.xlsx":
        assert files.rows(files.folder / name, labels=labels, transpose=True) == ROWS
    entrez = frame.set_axis([920, 925, 5473]).to_csv(index_label="entrez")
    assert files.train(entrez, labels=labels, transpose=True).names == ["920", "925", "5473"]
    unnamed = frame.assign(c1=[0, 0, 5]).to_csv(index=False)
    assert files.rows(unnamed, labels=labels, transpose=True)[0] == [0, 0, 5, "T"]


def test_a_square_table_of_samples_needs_no_turning(files, labels):
    content = pd.DataFrame(np.eye(4), CELLS, CELLS).to_csv()
    assert files.train(content, labels=labels).y.tolist() == TYPES


@pytest.mark.parametrize("transpose", [False, True])
@pytest.mark.parametrize(
    "content",
    [
        GCT.replace(",", "\t"),
        GCT.replace("helper", "1").replace("na", "2").replace("x y", "3").replace(",", "\t"),
        GCT_1_3,
        GCT_1_3.replace("#1.3", "#1.3\t\t\t").replace("\n", "\r\n"),
        GCT_1_3.replace("\t", ","),
        GCT_1_3.replace("\n", "\t\n").replace("\ntype", "\n \ntype"),
        SERIES,
        gzip.compress(SERIES.replace("\n", "\r\n").encode()),
    ],
    ids=range(8),
)
def test_formats_that_say_what_a_sample_is(files, labels, content, transpose):
    data = files.train(content, labels=labels, transpose=transpose)
    assert (data.names, data.ids.tolist(), data.y.tolist()) == (GENES, CELLS, TYPES)
    assert data.X.tolist() == files.apply(data, content, transpose=transpose) == X.tolist()


def test_a_gct_file_describes_its_samples(files):
    data = files.train(GCT_1_3, target="type", strata="dose")
    assert (data.names, data.y.tolist(), data.strata.tolist()) == (GENES, TYPES, [0, 0, 1, 1])
    assert files.refusal(GCT_1_3).endswith("give --target, such as 'dose', 'type', or --labels")


def test_expression_tables_that_are_cut_off(files, labels):
    cut = GCT_1_3.rpartition("PPBP")[0]
    assert "promises 3 genes and 4 samples" in files.refusal(cut, labels=labels)
    assert files.train(cut.replace("3\t4", "2\t4", 1), labels=labels).names == GENES[:2]
    cut = SERIES.rpartition('"PPBP')[0]
    assert "does not end with !series_matrix_table_end" in files.refusal(cut, labels=labels)
    assert files.train(cut + "!series_matrix_table_end", labels=labels).names == GENES[:2]
    for start in "#1.3\n", "#1.3\n3\t4\t2\t2\n", SERIES[:9000]:
        files.refusal(start, labels=labels)


@pytest.mark.parametrize(
    "names",
    [
        "counts.mtx barcodes.txt genes.txt",
        "GSM1.mtx GSM1_barcodes.tsv GSM1_features.tsv",
        "GSM1_raw_counts.mtx GSM1_cells.csv GSM1_genes.csv",
        "cells_x_genes.mtx cells_x_genes.barcodes.txt cells_x_genes.genes.txt",
        "matrix_day1.mtx barcodes_day1.tsv features_day1.tsv",
        "E-1.counts.mtx E-1.counts.mtx_cols E-1.counts.mtx_rows",
        "GSM1_matrix.mtx GSM1_barcodes.tsv Genes.tsv",
        "GSM1_counts.mtx GSM1_cell_barcodes.txt GSM1_gene_names.txt",
        "GSM1_counts.mtx GSM1_colnames.txt GSM1_rownames.txt",
        "quants_mat.mtx quants_mat_rows.txt quants_mat_cols.txt",
    ],
)
def test_other_names_for_the_files_beside_a_matrix(files, labels, names):
    matrix, barcodes, genes = names.split()
    mmwrite(path := files.folder / matrix, sparse.coo_matrix(X.T))
    files.write("\n".join(CELLS), barcodes)
    files.write("\n".join(GENES), genes)
    for other in "GSM_barcodes.tsv", "GSM10_barcodes.tsv", "barcodes_day2.tsv":
        files.write("w\nx\ny\nz\n", other)
    assert files.train(path, labels=labels).names == GENES
    assert files.rows(path, labels=labels) == files.rows(path.parent, labels=labels) == ROWS


@pytest.mark.parametrize(
    "write",
    [
        lambda names: pd.Series(names).to_csv(index=False),
        lambda names: pd.Series(names).to_csv(),
        lambda names: pd.Series(names).to_csv(sep="\t", header=False),
        lambda names: pd.Series(names, name="x").to_csv(index=False, quoting=1),
        lambda names: pd.DataFrame({"name": names, "type": "RNA"}).to_csv(index=False, sep=";"),
        lambda names: pd.DataFrame({"type": "RNA"}, names).to_csv(sep="\t", header=False),
        lambda names: pd.DataFrame({"mean": np.arange(len(names)) / 7}, names).to_csv(),
    ],
)
def test_the_files_beside_a_matrix_as_r_and_pandas_write_them(files, ten_x, labels, write):
    path = ten_x()
    for name, names in ("features.tsv", GENES), ("barcodes.tsv", CELLS):
        path.with_name(name).write_text(write(names))
        data = files.train(path, labels=labels)
        assert (data.names, data.ids.tolist(), data.y.tolist()) == (GENES, CELLS, TYPES)


def test_one_name_too_many_is_no_header(files, ten_x):
    (path := ten_x()).with_name("barcodes.tsv").write_text("\n".join(["cell0", *CELLS]))
    assert "barcodes.tsv has 5" in files.refusal(path)


def test_a_nul_in_a_matrix(files):
    content = "%%MatrixMarket matrix coordinate integer general\n1 2 2\n1 1 5\n1 2 1\0\0\0\0"
    assert "NUL byte" in files.refusal(content)


def test_anndata_layers(files, h5ad):
    with h5py.File(path := h5ad(-X), "a") as file:
        anndata.io.write_elem(file, "layers", {"counts": sparse.csc_matrix(X)})
        var = pd.DataFrame(index=pd.Index([*GENES, "ACTB"], object))
        anndata.io.write_elem(file, "raw", {"X": np.column_stack([2 * X, X[:, 0]]), "var": var})
    assert files.rows(path, target="type", layer="counts") == ROWS
    raw = files.train(path, target="type", layer="raw")
    assert (raw.names, raw.X[0].tolist()) == ([*GENES, "ACTB"], [0, 2, 10, 0])
    assert files.refusal(path, layer="count").endswith("give --layer with one of 'X', 'raw', 'counts'")
    trained = files.train(path, target="type", layer="counts")
    assert files.apply(trained, path) == X.tolist()
    assert files.apply(trained, path, layer="X") == (-X).tolist()
    assert "--layer is for AnnData" in files.refusal(BY_GENE, layer="counts")


@pytest.mark.parametrize(
    ("change", "names"),
    [
        (lambda table: table.assign(Geneid=[920, 925, 5473]), ["920", "925", "5473"]),
        (lambda table: table.assign(Geneid=[7, 3, 5]).rename(columns={"Geneid": "entrez"}), ["7", "3", "5"]),
        (lambda table: table.assign(Geneid=[7, 3, 5], gene_biotype="coding"), ["7", "3", "5"]),
        (lambda table: table.rename_axis("").reset_index(), GENES),
        (lambda table: table.iloc[:, ::-1], GENES),
        (lambda table: table.iloc[:, 1:].assign(gene=GENES), GENES),
        (lambda table: table.rename(columns=str.lower), GENES),
        (lambda table: table.drop(columns="Length"), GENES),
    ],
)
def test_feature_counts_tables_that_were_edited(files, change, names):
    content = change(pd.read_csv(io.StringIO(FEATURE_COUNTS), sep="\t", comment="#")).to_csv(index=False)
    data = read_training(files.write(content), ReadOptions(transpose=True), labelled=False)
    assert data.names == names
    assert sorted(data.ids) == CELLS and np.asarray(data.X)[data.ids.argsort()].tolist() == X.tolist()


def test_samples_may_be_called_start_and_end(files):
    path = files.write("gene,Start,End\nCD4,1,2\nCD8A,3,5\n")
    assert read_training(path, ReadOptions(transpose=True), labelled=False).ids.tolist() == ["Start", "End"]
