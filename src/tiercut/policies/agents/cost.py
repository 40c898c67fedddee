"""The cost that the agents minimise (Eq. 14). Their reward is minus this."""

from typing import NamedTuple

from tiercut.compiled import compilable
from tiercut.policies.goal import Weights
from tiercut.profiles.actions import Actions

RADIO_S = 10.0  # the longest transfer that the normalisers allow for


class Scales(NamedTuple):
    """One over each term's normaliser."""

    device: float
    edge: float
    bytes: float


def scales_of(actions: Actions) -> Scales:
    offloading_j = actions.device_compute_j[actions.uses_edge].max(initial=0)
    device_j = offloading_j + RADIO_S * actions.device_radio_watts[0]
    edge_j = actions.edge_compute_j.max() + RADIO_S * actions.edge_radio_watts[0]
    largest = device_j, edge_j, actions.cloud_link_bits.max() / 8
    return Scales(*(float(1 / value) if value > 0 else 0.0 for value in largest))


@compilable
def cost(
    scales: Scales,
    weights: Weights,
    device_j: float,
    edge_j: float,
    cloud_bytes: float,
    missed: float,
    switched: float,
) -> float:
    energy = weights.device * scales.device * device_j + weights.edge * scales.edge * edge_j
    traffic = weights.bytes * scales.bytes * cloud_bytes
    return energy + traffic + weights.miss * missed + weights.switch * switched
