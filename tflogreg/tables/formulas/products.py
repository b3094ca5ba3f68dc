"""Which levels of each factor a term needs, so that the features have full rank."""

import itertools
from collections.abc import Sequence

from tflogreg.tables.blocks import Block

type Product = tuple[tuple[int, bool], ...]
"""The position of each factor, and whether it is reduced by leaving out its reference level."""


def products_of(
    terms: Sequence[Sequence[int]], spans_intercept: Sequence[bool], intercept: bool
) -> list[list[Product]]:
    """For each term, the products that add what the earlier terms don't span.

    A factor whose features sum to 1 is the intercept plus its reduced features. So a term splits
    into products in which each such factor is reduced or absent. Those that are new are merged
    again where that is possible. This is patsy's rule, which formulaic follows too.
    """
    spanned: set[frozenset[tuple[int, bool]]] = {frozenset()} if intercept else set()
    found = []
    for term in terms:
        choices = [[(i, True), None] if spans_intercept[i] else [(i, False)] for i in term]
        parts = [tuple(filter(None, choice)) for choice in itertools.product(*choices)]
        found.append(_merged([part for part in parts if frozenset(part) not in spanned]))
        spanned.update(map(frozenset, parts))
    return found


def _merged(parts: list[Product]) -> list[Product]:
    merged: list[Product] = []
    for part in sorted(parts, key=len):
        for smaller in merged:
            extra = set(part) - set(smaller)
            if len(part) == len(smaller) + 1 and len(extra) == 1 and min(extra)[1]:
                whole = tuple((i, reduced and (i, reduced) not in extra) for i, reduced in part)
                merged = _merged([*(other for other in merged if other != smaller), whole])
                break
        else:
            merged.append(part)
    return merged


def names(factors: Sequence[str], blocks: Sequence[Block]) -> list[str]:
    """The names of a product's features. The first factor varies fastest."""
    parts = [[name + s for s in b.suffixes] for name, b in zip(factors, blocks, strict=True)]
    return [":".join(reversed(choice)) for choice in itertools.product(*reversed(parts))]
