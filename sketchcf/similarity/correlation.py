"""Rank correlations of two users' ratings over their shared items, from the ratings' levels.

A level is the place of a rating among one user's distinct ratings.

1. Find the balance: concordant pairs of items less discordant ones.
   With few levels, sum over a table of counts. Otherwise count with a Fenwick tree.
2. Tau-b is the balance over the geometric mean of the two users' counts of untied pairs.
3. Rho is Pearson's correlation of the midranks, which follow from the tallies of levels made in step 1.
"""

from typing import NamedTuple, Self

import numpy as np

from sketchcf.kernels.arrays import signed
from sketchcf.kernels.compiled import Array, inlined, kernel

# Up to this many pairs of levels, a table of counts is the quickest way to Kendall's tau.
_TABLE_CELLS = 144


class Paired(NamedTuple):
    """Two users' levels on their shared items, and room to work on them."""

    first: Array
    second: Array
    first_tally: Array  # how often each level occurs
    second_tally: Array
    work: Array
    more_work: Array

    @classmethod
    def of_size(cls, k: int) -> Self:
        return cls(*np.empty((6, max(k, _TABLE_CELLS) + 2), np.uint32))


@inlined
def _tied_pairs(tally: Array) -> int:
    pairs = 0
    for count in tally:
        pairs += signed(count) * (signed(count) - 1)
    return pairs // 2


@inlined
def _balance_by_table(paired: Paired, shared: int, rows: int, columns: int) -> int:
    table, earlier = paired.work[: rows * columns], paired.second_tally[:columns]
    table[:], earlier[:] = 0, 0
    for i in range(shared):
        table[paired.first[i] * np.uint32(columns) + paired.second[i]] += 1
    balance, total = 0, 0
    for row in range(rows):
        below, in_row = 0, 0
        for column in range(columns):
            count, level = signed(table[row * columns + column]), signed(earlier[column])
            balance += count * (2 * below + level - total)
            below += level
            in_row += count
            earlier[column] = level + count
        paired.first_tally[row] = in_row
        total += in_row
    return balance


@inlined
def _balance_by_tree(paired: Paired, shared: int, rows: int, columns: int) -> int:
    """Take items by the first user's level, and count the second's earlier levels in a Fenwick tree."""
    tally, earlier = paired.first_tally[:rows], paired.second_tally[:columns]
    tree, ordered = paired.work, paired.more_work
    tally[:], earlier[:] = 0, 0
    for i in range(shared):
        tally[paired.first[i]] += 1
    total = 0
    for row in range(rows):
        tree[row] = total
        total += tally[row]
    for i in range(shared):
        ordered[tree[paired.first[i]]] = paired.second[i]
        tree[paired.first[i]] += 1
    tree[: columns + 1] = 0
    balance, total = 0, 0
    for count in tally:
        for level in ordered[total : total + count]:
            node, below = signed(level), 0
            while node:
                below += tree[node]
                node &= node - 1
            balance += 2 * below + earlier[level] - total
        for level in ordered[total : total + count]:
            earlier[level] += 1
            node = signed(level) + 1
            while node <= columns:
                tree[node] += 1
                node += node & -node
        total += count
    return balance


@kernel
def kendall(paired: Paired, shared: int, rows: int, columns: int) -> float:
    """Tau-b for users with `rows` and `columns` levels; NaN if undefined. It leaves the tallies filled."""
    if rows * columns <= _TABLE_CELLS:
        balance = _balance_by_table(paired, shared, rows, columns)
    else:
        balance = _balance_by_tree(paired, shared, rows, columns)
    pairs = shared * (shared - 1) // 2
    first = pairs - _tied_pairs(paired.first_tally[:rows])
    second = pairs - _tied_pairs(paired.second_tally[:columns])
    return balance / np.sqrt(first * second) if first and second else np.nan


@inlined
def _midranks(tally: Array, shared: int, ranks: Array) -> int:
    """Twice each level's midrank, from 1. Returns the sum of squares of the items' deviations."""
    below, squares = 0, 0
    for level in range(len(tally)):
        ranks[level] = 2 * below + tally[level] + 1
        squares += tally[level] * (signed(ranks[level]) - shared - 1) ** 2
        below += tally[level]
    return squares


@kernel
def spearman(paired: Paired, shared: int, rows: int, columns: int) -> float:
    """Rho with midranks; NaN if undefined. It needs the tallies that `kendall` leaves."""
    first = _midranks(paired.first_tally[:rows], shared, paired.work)
    second = _midranks(paired.second_tally[:columns], shared, paired.more_work)
    products = 0
    for i in range(shared):
        products += signed(paired.work[paired.first[i]]) * signed(paired.more_work[paired.second[i]])
    products -= shared * (shared + 1) ** 2
    if not first or not second:
        return np.nan
    return max(-1.0, min(1.0, products / np.sqrt(float(first) * second)))
