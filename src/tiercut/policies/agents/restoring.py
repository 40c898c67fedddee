"""From a saved file's arrays back to an agent. Kernels check no index, so every one is checked here."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tiercut.errors import InputError
from tiercut.files.archives import Arrays
from tiercut.policies.agents.agent import Agent
from tiercut.policies.agents.table import Table
from tiercut.profiles.actions import Actions


def action_keys(actions: Actions) -> NDArray[np.int64]:
    return np.stack([actions.device_cut, actions.edge_cut, actions.edge_encoding, actions.cloud_encoding], 1)


def rows_of(keys: NDArray[np.int64], actions: Actions) -> NDArray[np.int64]:
    """Where a saved agent's actions lie in the table at hand."""
    rows = {tuple(key): row for row, key in enumerate(action_keys(actions).tolist())}
    for key in keys.tolist():
        if tuple(key) not in rows:
            raise InputError(
                f"it may choose split ({key[0]}, {key[1]}), which is not allowed here. Train it with the "
                "same tiers (--cloud-link none for two), the same min_device_cut and the same tolerance."
            )
    return np.array([rows[tuple(key)] for key in keys.tolist()], np.int64)


def restore(agent: Agent, learned: Arrays) -> None:
    table, rows = agent.table, learned["values"].shape[1]
    table.used_rows[0] = rows
    for name, place in agent.learned().items():
        if learned[name].shape != place.shape:
            raise ValueError(f"{name} has the shape {learned[name].shape}, not {place.shape}")
        place[...] = learned[name]
    if table.row_after.min() < 0 or table.row_after.max() > rows or not _are_sound(table, rows):
        raise ValueError("its table holds impossible numbers")
    _find_heads(table.heads[:, :rows], table.values[:, :rows])


def _are_sound(table: Table, rows: int) -> bool:
    counts = table.visits[:, :rows], table.variances[:rows], table.errors[:rows]
    return bool((np.abs(table.values[:, :rows]) < 1e100).all()) and all((part >= 0).all() for part in counts)


def _find_heads(heads: NDArray[Any], values: NDArray[np.float64]) -> None:
    ranked = np.sort(values)
    heads["best"], heads["others_below"] = ranked[..., -1], ranked[..., -2]
    heads["column"], heads["total"] = values.argmax(-1), values.sum(-1)
    heads["ties"] = (values == ranked[..., -1:]).sum(-1)
