"""A/T and C/G variants, whose alleles look the same on the other strand."""

import bed_reader
import numpy as np
import pytest

CALLS = np.random.default_rng(0).binomial(2, 0.15, (400, 1)).astype(np.int8)


def save(name, calls, alleles):
    facts = {"sid": ["rs1"], "allele_1": [alleles[0]], "allele_2": [alleles[1]]}
    bed_reader.to_bed(name, calls, facts | {"pheno": 1 + (CALLS[: len(calls), 0] > 0)})


@pytest.mark.parametrize("alleles", ["AT", "gc"])
def test_a_flipped_variant_is_refused(run, refusal, alleles):
    save("a.bed", CALLS, alleles)
    expected = run("train a.bed -o m") and run("predict m a.bed").stdout
    save("swapped.bed", 2 - CALLS, alleles[::-1])
    assert run("predict m swapped.bed").stdout == expected
    for calls, written in (CALLS, alleles[::-1]), (2 - CALLS, alleles), (CALLS[:40], alleles[::-1]):
        save("flipped.bed", calls, written)
        assert "flipped A/T or C/G variant: 'rs1'" in refusal("predict m flipped.bed")
        assert "flipped" in refusal("evaluate flipped.bed --model m")
        run("predict m flipped.bed --allow-drift")
        run("predict m flipped.bed --allow-drift-in rs1")


@pytest.mark.parametrize(
    ("alleles", "calls"),
    [("AT", np.full((5, 1), 2)), ("AT", np.ones((400, 1))), ("AT", np.zeros((400, 1))), ("AG", 2 - CALLS)],
    ids=["a few people", "carriers", "no carriers", "alleles that show the strand"],
)
def test_other_frequencies_pass(run, alleles, calls):
    save("a.bed", CALLS, alleles)
    run("train a.bed -o m")
    save("b.bed", calls.astype(np.int8), alleles)
    assert len(run("predict m b.bed").stdout.splitlines()) == 1 + len(calls)


def test_another_ancestry_is_no_flip(run, refusal):
    calls = np.column_stack([CALLS, CALLS[::-1]])
    facts = {"allele_1": ["A", "A"], "allele_2": ["T", "G"], "pheno": 1 + calls.any(axis=1)}
    for name, counts in ("a", calls), ("both", 2 - calls), ("one", np.abs(calls - [2, 0])):
        bed_reader.to_bed(f"{name}.bed", counts.astype(np.int8), facts)
    run("train a.bed -o m")
    run("predict m both.bed")
    assert "flipped" in refusal("predict m one.bed")
