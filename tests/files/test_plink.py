from dataclasses import replace

import bed_reader
import numpy as np
import pandas as pd
import pytest

from gpuami.files.options import ReadOptions
from gpuami.files.reading import read_for_model
from tests.tables import conform_table

COUNTS = np.array([[0, 2], [1, np.nan], [2, 0], [0, 0], [1, 1], [2, 2]])
SEEN = np.nan_to_num(COUNTS, nan=-9).tolist()
SIBLINGS = {"fid": list("aabbcc"), "iid": list("121212")}


@pytest.fixture
def bed(files):
    def bed(counts=COUNTS, alleles=("AG", "CT"), name="study.bed", **facts):
        first, second = zip(*alleles, strict=True)
        known = {"iid": list("pqrstu"), "sid": ["v1", "v2"], "pheno": list("121122")}
        properties = known | {"allele_1": first, "allele_2": second} | facts
        bed_reader.to_bed(path := files.folder / name, counts, properties=properties)
        return path

    return bed


def seen(path, schema, used=None):
    """What a model's tested columns hold, with -9 for missing."""
    chunks = list(read_for_model(path, schema, used=used, chunk_cells=1))
    matrix = np.vstack([np.ma.filled(np.ma.asarray(chunk.X).astype(float), np.nan) for chunk in chunks])
    return np.nan_to_num(matrix, nan=-9).tolist()


def test_a_failed_call_is_missing_and_a_genotype_stays_a_byte(files, bed):
    data = files.train(bed())
    assert (data.X.dtype, data.X[:2].tolist(), data.names) == (np.int8, [[0, 2], [1, None]], ["v1", "v2"])
    assert (data.alleles.tolist(), data.ids.tolist()) == ([["A", "G"], ["C", "T"]], list("pqrstu"))
    assert type(files.train(bed(np.nan_to_num(COUNTS), name="whole.bed")).X) is np.ndarray
    schema, _ = data.learn()
    assert seen(bed(), schema) == SEEN
    [chunk] = read_for_model(bed(), replace(schema, masks_failed_calls=False, alleles=None))
    assert conform_table(chunk.X, schema)[1].tolist() == [1, -1]


def test_alleles_mean_what_they_did_in_training(files, bed):
    schema, _ = files.train(bed()).learn()
    swapped = np.column_stack([COUNTS[:, 0], 2 - COUNTS[:, 1]])
    assert seen(bed(swapped, ("ag", "TC")), schema) == SEEN
    assert seen(bed(swapped[:, ::-1].copy(), ("TC", "AG"), sid=["v2", "v1"]), schema) == SEEN
    with pytest.raises(ValueError, match=r"'v2' \('G/A', not 'C/T'\)"):
        seen(bed(alleles=("AG", "GA")), schema)
    assert seen(bed(alleles=("AG", "GA")), schema, np.array([0])) == [row[:1] for row in SEEN]


@pytest.mark.parametrize(
    ("trained", "found", "count"),
    [("AG", "0G", 0), ("AG", "0A", 2), ("AG", ".A", 2), ("0G", "AG", 0), ("0G", "GA", 2), ("0G", "G0", 2)],
)
def test_a_variant_with_one_allele(files, bed, trained, found, count):
    schema, _ = files.train(bed(alleles=(trained, "CT"))).learn()
    assert seen(bed(np.zeros((6, 2)), (found, "CT")), schema) == [[count, 0]] * 6
    with pytest.raises(ValueError, match="alleles differ"):
        seen(bed(alleles=("CT", "CT")), schema)


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("1 2 0 -9 2 NA", "1 2 2"),
        ("1.0 2.0 0.0 -9.0 2.0 1.0", "1.0 2.0 2.0 1.0"),
        ("0 1 0 -9 1 1", "0 1 0 1 1"),
        ("0 1 2 3 -9 1", "0 1 2 3 1"),
        ("ill well -9 ill ill well", "ill well ill ill well"),
        ("ill NONE none NA ill nan", "ill none ill"),
    ],
)
@pytest.mark.parametrize("header", [None, "", "FID IID trait\n", "#FID IID trait\n"])
def test_unknown_phenotypes(files, bed, written, expected, header):
    if header is None:
        assert files.train(bed(pheno=written.split())).y.tolist() == expected.split()
        return
    lines = [f"0 {person} {code}\n" for person, code in zip("pqrstu", written.split(), strict=True)]
    path = files.write(header + "".join(lines[::-1]), "traits.txt")
    assert files.train(bed(), labels=str(path)).y.tolist() == expected.split()


def test_zero_is_a_class_in_a_file_that_is_not_plinks(files, bed):
    path = files.write("person,cluster\np,0\nq,1\nr,2\ns,0\nt,1\nu,2\n", "clusters.csv")
    assert files.train(bed(), labels=str(path)).y.tolist() == list("012012")


def test_a_model_shows_that_zero_is_unknown(files, bed):
    schema, _ = files.train(bed()).learn()
    [chunk] = read_for_model(bed(pheno=list("101101")), schema, classes=[1, 2])
    assert (chunk.y.tolist(), chunk.n_unlabelled) == (["1"] * 4, 2)


@pytest.mark.parametrize("header", ["", "FID IID trait\n", "family person trait\n"])
def test_a_person_is_a_family_and_an_id(files, bed, header):
    path = str(files.write(header + "c 2 6\nb 1 3\na 2 3\nc 1 5\na 1 4\nb 2 4\n", "traits.txt"))
    data = files.train(bed(**SIBLINGS), labels=path)
    assert (data.y.tolist(), data.families.tolist()) == (list("433456"), list("aabbcc"))
    assert files.train(bed()).families is None


def test_people_who_cannot_be_told_apart(files, bed):
    path = str(files.write("#IID trait\n1 2\n2 1\n", "traits.txt"))
    assert "must give each person's FID and IID" in files.refusal(bed(**SIBLINGS), labels=path)
    path = str(files.write("FID IID trait\nq q 2\np p 1\n", "traits.txt"))
    message = files.refusal(bed(fid=list("aabbcc")), labels=path)
    assert "it lacks 'a p'" in message and "has 'q q'" in message and "--id IID" in message
    assert files.train(bed(fid=list("aabbcc")), labels=path, id="IID").y.tolist() == ["1", "2"]


def test_a_table_that_plink_wrote(files):
    path = str(files.write("FID IID trait\nb 1 0\na 2 1\na 1 2\nb 2 1\n", "traits.txt"))
    table = "FID IID v1_A\na 1 0\na 2 1\nb 1 2\nb 2 2\n"
    assert files.rows(table, labels=path) == [[0, "2"], [1, "1"], [2, "1"]]
    schema, _ = files.train(table, labels=path).learn()
    [chunk] = read_for_model(files.write(table), schema, ReadOptions(labels=path), classes=[1, 2])
    assert chunk.y.tolist() == ["2", "1", "1"]


def test_a_fam_file_as_plink_reads_it(files, bed):
    path = bed()
    lines = [
        "0 a#1 0 0 NA 1",
        "0 q 0 0 M 2",
        "0 r 0 0 f -9",
        "0\ts 0 0 2 1 extra",
        "0 t 0 0 1 2",
        "0 u 0 0 -9 2",
    ]
    files.write("\r\n".join(lines) + "\r\n\r\n", "study.fam")
    data = files.train(path)
    assert (data.ids.tolist(), data.y.tolist()) == (["a#1", *"qstu"], list("12122"))
    assert data.sex.tolist() == [0, 1, 2, 1, 0]
    files.write("\n".join([*lines[:5], "0 u 0 0 1"]), "study.fam")
    assert "row 6 of study.fam has fewer than six fields" in files.refusal(path)
    files.write("\n".join(["0 u 0 1", *lines[:5]]), "study.fam")
    assert "row 1 of study.fam" in files.refusal(path)


@pytest.mark.parametrize("name", [None, "y.txt", "y.parquet"])
def test_missing_reaches_the_labels(files, bed, name):
    written, options = ["1", "lost", "2", "0", "1", "2"], {"missing": "lost"}
    if name is not None:
        frame, options["labels"] = (
            pd.DataFrame({"IID": list("pqrstu"), "y": written}),
            str(files.folder / name),
        )
        getattr(frame, "to_csv" if name == "y.txt" else "to_parquet")(options["labels"], index=False)
    data = files.train(bed() if name else bed(pheno=written), **options)
    assert (data.ids.tolist(), data.y.tolist()) == (list("prtu"), list("1212"))
