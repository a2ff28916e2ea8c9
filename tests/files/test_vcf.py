import bz2
import gzip
import lzma
from dataclasses import replace

import bed_reader
import cyvcf2
import numpy as np
import pytest

from gpuami.files.options import ReadOptions
from gpuami.files.reading import read_for_model, read_training

HEAD = "##fileformat=VCFv4.2\n#CHROM POS ID REF ALT QUAL FILTER INFO FORMAT p q r s\n"
SITES = """1 10 rs1 A G . PASS . GT:DP 0/0:9 0|1:9 1|0:9 1/1:9
1 20 rs2 C T,G . q10 . GT 0/1 1/2 2|2 ./.
X 30 . AT A . . . GT 1 0 . ./1
X 40 rs4 G . . . . GT 0/0 0/0 0/0 0/0
"""
ROWS = [[0, 1, 0, 2, 0, "1"], [1, 1, 1, 0, 0, "2"], [1, 0, 2, None, 0, "1"], [2, None, None, None, 0, "2"]]


def tabbed(sites, head=HEAD):
    return (head + sites).replace(" ", "\t")


@pytest.fixture
def labels(files):
    return str(files.write("sample,ill\ns,2\nr,1\nq,2\np,1\n", "labels.csv"))


def calls(data):
    return [[*row, label] for row, label in zip(np.ma.asarray(data.X).tolist(), data.y, strict=True)]


def test_each_alternative_allele_is_counted(files, labels):
    data = files.train(tabbed(SITES), labels=labels)
    assert (calls(data), data.X.dtype, data.ids.tolist()) == (ROWS, np.int8, list("pqrs"))
    assert data.names == ["rs1", "rs2:T", "rs2:G", "X:30:AT:A", "rs4"]
    assert data.alleles.tolist() == [["G", "A"], ["T", "C"], ["G", "C"], ["A", "AT"], [".", "G"]]
    assert (data.chromosomes.tolist(), data.positions.tolist()) == (list("111XX"), [10, 20, 20, 30, 40])
    assert "1 multi-allelic site" in data.summary
    packed = files.train(tabbed(SITES), labels=labels, discovery=True).features
    assert packed.packed().shape == (5, 1) and packed.unpack().tolist() == data.X.tolist()


@pytest.mark.parametrize(
    "save",
    [
        lambda text: gzip.compress(text.encode()),
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.rstrip(),
        lambda text: text + "\n",
    ],
)
def test_files_as_people_save_them(files, labels, save):
    assert calls(files.train(save(tabbed(SITES)), labels=labels)) == ROWS


@pytest.mark.parametrize(("name", "mode"), [("a.vcf.gz", "wz"), ("a.bcf", "wb")])
def test_files_as_bcftools_saves_them(files, labels, name, mode):
    declared = '##contig=<ID=1>\n##FORMAT=<ID=GT,Number=1,Type=String,Description="">\n#CHROM'
    text = files.write(tabbed("1 10 rs1 A G . . . GT 0/0 0|1 1|0 1/1\n", HEAD.replace("#CHROM", declared)))
    source = cyvcf2.VCF(str(text))
    target = cyvcf2.Writer(str(files.folder / name), source, mode)
    for record in source:
        target.write_record(record)
    target.close()
    assert calls(files.train(files.folder / name, labels=labels)) == [[row[0], row[-1]] for row in ROWS]
    cut = (files.folder / name).read_bytes()[:-28]
    assert "it is cut off; if you know it is whole, unpack it" in files.refusal(cut, labels=labels)
    assert files.train(gzip.decompress(cut), labels=labels).names == ["rs1"]


def test_a_model_finds_its_alleles(files, labels):
    trained = files.train(tabbed("1 10 rs1 A G . . . GT 0/0 0/1 1/1 ./.\n"), labels=labels)
    expected = [[0], [1], [2], [-9]]
    for sites in (
        "1 10 rs1 G A . . . GT 1/1 0/1 0/0 ./.\n",
        "1 10 rs1 A T,G . . . GT 0/1 1/2 2/2 ./.\n",
        "1 10 rs1 A T . . . GT 0/1 1/0 0/0 ./.\n1 10 rs1 A G . . . GT 0/0 0/1 1/1 ./.\n",
    ):
        assert files.apply(trained, tabbed(sites), chunk_cells=1) == expected
    with pytest.raises(ValueError, match="alleles differ"):
        files.apply(trained, tabbed("1 10 rs1 A C . . . GT 0/0 0/1 1/1 ./.\n"))
    facts = {"sid": ["rs1"], "allele_1": ["A"], "allele_2": ["G"]}
    bed_reader.to_bed(files.folder / "a.bed", np.array([[2], [1], [0], [np.nan]]), facts)
    assert files.apply(trained, files.folder / "a.bed") == expected


def test_a_variant_without_an_id_may_be_swapped(files, labels):
    trained = files.train(tabbed("1 10 . A G . . . GT 0/0 0/1 1/1 1/1\n"), labels=labels)
    assert files.apply(trained, tabbed("1 10 . G A . . . GT 1/1 0/1 0/0 0/0\n")) == [[0], [1], [2], [2]]


def test_labels_as_plink_keeps_them(files):
    phenotypes = files.write("FID IID P\nf s 2\nf r 1\ng q -9\ng p 0\n", "p.txt")
    data = files.train(tabbed(SITES), labels=str(phenotypes))
    assert (data.ids.tolist(), data.y.tolist()) == (["r", "s"], ["1", "2"])


def test_the_last_variant_is_no_target(files):
    assert files.refusal(tabbed(SITES)).endswith("give --labels")
    assert read_training(files.write(tabbed(SITES)), ReadOptions(), labelled=False).X.shape == (4, 5)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (
            tabbed(SITES + "X 50 . A G . . . GT 0/1 0/0\n"),
            "the line after 'X:40' is blank, damaged or cut off",
        ),
        (tabbed(SITES + "Y 50 . A G . . . GT 0 0 T 0\n"), "the line after 'X:40'"),
        (tabbed("1 5 . A G . . . DS 0.1 1 2 0\n"), "'1:5' has no GT field"),
        (tabbed("1 5 . A G . . . GT 0/2 0 0 0\n"), "allele 2, which its ALT does not list"),
        (tabbed("1 5 . A G . . . GT 0/0/1 0 0 0\n"), "polyploid"),
        (tabbed(""), "no variants"),
        (tabbed("1 5 . A G . . .\n", HEAD.replace(" FORMAT p q r s", "")), "no samples"),
        (tabbed(SITES).partition("\n")[2], "does not start with ##fileformat"),
        ("\ufeff" + tabbed(SITES), "no byte-order mark"),
        (gzip.compress(tabbed(SITES).encode())[:-9], "not a readable"),
        (lzma.compress(tabbed(SITES).encode()), "unpack it"),
        (bz2.compress(tabbed(SITES).encode()), "unpack it"),
    ],
    ids=range(12),
)
def test_refusals(files, labels, content, expected):
    assert expected in files.refusal(content, labels=labels)


def as_bed(files, counts, *variants):
    """A PLINK file with those lines in its .bim."""
    bed_reader.to_bed(path := files.folder / "a.bed", np.array(counts, float), {"iid": list("pqrs")})
    files.write("\n".join(variants), "a.bim")
    return path


@pytest.mark.parametrize("prefix", ["", "chr"])
def test_variants_without_ids_are_alike_in_both_formats(files, labels, prefix):
    text = tabbed(
        f"{prefix}1 10 . A G . . . GT 0/0 0/1 1/1 1/1\n{prefix}X 7 . C T . . . GT 0/0 0/0 0/1 0/0\n"
    )
    counts = [[0, 0], [1, 0], [2, 1], [2, 0]]
    for content in text, as_bed(files, counts, "chr1 . 0 10 G A", "X . 0 7 T C"):
        trained = files.train(content, labels=labels)
        assert trained.names == ["1:10:A:G", "X:7:C:T"] and files.apply(trained, text) == counts
    moved = [[b, 0, 2 - a] for a, b in counts]
    assert (
        files.apply(trained, as_bed(files, moved, "23 . 0 7 T C", "1 . 0 10 C A", "1 rs1 0 10 A G")) == counts
    )
    one_allele = as_bed(files, np.zeros((4, 2)), "1 . 0 10 0 G", "X . 0 7 0 C")
    assert files.apply(trained, one_allele) == [[2, 0]] * 4
    with pytest.raises(ValueError, match="needs column '1:10:A:G'"):
        files.apply(trained, as_bed(files, counts, "1 . 0 11 G A", "X . 0 7 T C"))


def test_two_deletions_at_one_position(files, labels):
    short, long = (
        "1 10 . N <DEL> . . END=50 GT 0/0 0/1 0/0 0/0\n",
        "1 10 . N <DEL> . . END=90 GT 1/1 0/0 0/0 0/1\n",
    )
    trained = files.train(tabbed(short + long), labels=labels)
    assert trained.names == ["1:10:N:<DEL>:50", "1:10:N:<DEL>:90"]
    assert files.apply(trained, tabbed(long + short)) == [[0, 2], [1, 0], [0, 0], [0, 1]]
    with pytest.raises(ValueError, match="needs column '1:10:N:<DEL>:50'"):
        files.apply(files.train(tabbed(short), labels=labels), tabbed(long))
    no_ends = tabbed(short + long).replace("END=50", ".").replace("END=90", ".")
    assert files.train(no_ends, labels=labels).names == ["1:10:N:<DEL> (1 of 2)", "1:10:N:<DEL> (2 of 2)"]


@pytest.mark.parametrize(
    ("names", "kind"),
    [(["chr1:10:N:<DEL>", "chr1:10:N:<DEL>.2"], "vcf"), ([".", "..2"], "bed")],
)
def test_a_model_finds_variants_by_the_names_that_earlier_versions_gave(files, labels, names, kind):
    counts = [[0, 2], [1, 0], [0, 0], [0, 1]]
    sites = (
        "chr1 10 . N <DEL> . . END=50 GT 0/0 0/1 0/0 0/0\nchr1 10 . N <DEL> . . END=90 GT 1/1 0/0 0/0 0/1\n"
    )
    path = (
        files.write(tabbed(sites)) if kind == "vcf" else as_bed(files, counts, "1 . 0 1 G A", "1 . 0 2 C T")
    )
    schema, _ = files.train(path, labels=labels).learn()
    [chunk] = read_for_model(path, replace(schema, names=names), ReadOptions(number_repeats=True))
    assert chunk.X.tolist() == counts
