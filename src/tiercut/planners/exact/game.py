"""Optimal play in a small zero-sum game, by the simplex method."""

import numpy as np

from tiercut.graphs.arrays import Floats

TOLERANCE = 1e-11
MAX_PIVOTS = 200  # against cycling; any mixed strategy gives a valid bound, optimal or not


def solve_game(losses: Floats) -> tuple[Floats, Floats]:
    """The mixed strategies of the player who picks a row and wants a low loss, and of the other."""
    rows, columns = losses.shape
    table = np.block([
        [1 + losses.T, np.eye(columns), np.ones((columns, 1))],
        [-np.ones((1, rows)), np.zeros((1, columns + 1))],
    ])  # fmt: skip
    table[:-1, :rows] /= table[:-1, :rows].max(axis=0).min()
    basis = rows + np.arange(columns)
    for _ in range(MAX_PIVOTS):
        entering = table[-1, :-1].argmin()
        candidates = np.flatnonzero(table[:-1, entering] > TOLERANCE)
        if table[-1, entering] > -TOLERANCE or not len(candidates):
            break
        leaving = candidates[(table[candidates, -1] / table[candidates, entering]).argmin()]
        pivot_row = table[leaving] / table[leaving, entering]
        table -= table[:, entering, None] * pivot_row
        table[leaving], basis[leaving] = pivot_row, entering
    played = np.bincount(basis, table[:-1, -1], rows + columns)[:rows].astype(float)
    return _shares(played), _shares(table[-1, rows:-1])


def _shares(weights: Floats) -> Floats:
    positive = np.maximum(weights, np.finfo(float).tiny)
    shares: Floats = positive / positive.sum()
    return shares
