"""What the variants of a genotype file are called, and which of them a model knows."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from gpuami.data.schema import Schema
from gpuami.files.genotypes import is_swapped

NO_ID = "."
# PLINK 1 numbers these, and counts the ends of X as a chromosome of their own.
_CHROMOSOMES = {"23": "X", "24": "Y", "25": "X", "XY": "X", "PAR1": "X", "PAR2": "X", "26": "MT", "M": "MT"}


class Variant(NamedTuple):
    chromosome: str
    position: int
    id: str
    counted: str  # an alternative allele, or "." if the site has none
    reference: str
    end: str = ""  # such as ":2500", where the allele is a symbol such as <DEL>

    def names(self) -> list[str]:
        """What it could be called, from the plainest to the most exact."""
        place = f"{self.chromosome.removeprefix('chr')}:{self.position}:{self.reference}:{self.counted}"
        return [self.id, f"{self.id}:{self.counted}"] * (self.id != NO_ID) + [place + self.end]


def name_variants(variants: Sequence[Variant], schema: Schema | None) -> list[str]:
    """Each variant's plainest name that no other could have, unless a model knows it by another."""
    rivals = Counter(name for variant in variants for name in variant.names())
    names, seen = [], Counter[str]()
    for choices in map(Variant.names, variants):
        if rivals[name := next((name for name in choices if rivals[name] == 1), choices[-1])] > 1:
            seen[name] += 1
            name = f"{name} ({seen[name]} of {rivals[name]})"  # only their order tells these apart
        names.append(name)
    if not (schema and schema.names):
        return names

    # Since training, a site may have gained or lost an allele, swapped its two, or respelled its chromosome.
    pairs = [(".", ".")] * schema.n_columns if schema.alleles is None else schema.alleles.tolist()
    trained, near = dict(zip(schema.names, pairs, strict=True)), defaultdict(list)
    for j, variant in enumerate(variants):
        if names[j] not in trained:
            near[variant.id].append(j)
            near[_site(variant.chromosome, variant.position)].append(j)
    for name in sorted(trained.keys() - set(names)):
        counted, other = alleles = trained[name]
        found = near.get(name) or near.get(name.removesuffix(f":{counted}"), [])
        if not found and name.count(":") > 2:
            chromosome, position, rest = name.split(":", 2)
            end = rest.removeprefix(f"{other}:{counted}").removeprefix(f"{counted}:{other}")
            found = [j for j in near.get(_site(chromosome, position), ()) if end in ("", variants[j].end)]
        swaps = {j: is_swapped(alleles, (variants[j].counted, variants[j].reference)) for j in found}
        same = [j for j in found if swaps[j] is False]
        if f"{name}.2" in trained:  # as --number-repeats named them in models before format 3
            for number, j in enumerate(found if name in near else same, 1):
                names[j] = f"{name}.{number}" if number > 1 else name
        elif len(fits := same or [j for j in found if swaps[j] and names[j] not in trained]) == 1:
            names[fits[0]] = name
    return names


def _site(chromosome: str, position: int | str) -> str:
    plain = chromosome.upper().removeprefix("CHR")
    return f"{_CHROMOSOMES.get(plain, plain)} {position}"
