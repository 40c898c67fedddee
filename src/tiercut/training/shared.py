"""The parameters and Adam's moments, in memory that every worker maps and updates without a lock."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils import parameters_to_vector
from torch.optim.adam import adam

from tiercut.training.networks import Agent
from tiercut.training.recipes import MAX_WORKERS


class Shared:
    """Every process that opens the same folder sees the same tensors."""

    def __init__(self, folder: Path, agent: Agent) -> None:
        sizes = [parameter.numel() for parameter in agent.parameters()]
        self.tensors = _mapped(folder / "tensors", 3 * sum(sizes), torch.float32).view(3, -1)
        self.weights, self._first_moment, self._second_moment = self.tensors
        self._sizes = sizes
        # Each worker counts in a slot of its own, so that no count is lost.
        self.counts = _mapped(folder / "counts", MAX_WORKERS, torch.int64).numpy()

    @property
    def updates(self) -> int:
        return int(np.sum(self.counts))

    @torch.no_grad()
    def take_from(self, agent: Agent) -> None:
        self.weights.copy_(parameters_to_vector(agent.parameters()))

    @torch.no_grad()
    def copy_to(self, agent: Agent) -> None:
        snapshot = self.weights.to(agent.device).split(self._sizes)
        for parameter, values in zip(agent.parameters(), snapshot, strict=True):
            parameter.copy_(values.view_as(parameter))

    def apply(self, gradient: Tensor, learning_rate: float) -> None:
        """One step of Adam, for an update that is already counted."""
        moments = [self._first_moment], [self._second_moment], []  # type: ignore[var-annotated]
        adam(
            [self.weights],
            [gradient.cpu()],
            *moments,
            [torch.tensor(self.updates - 1.0)],
            fused=True,
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=learning_rate,
            weight_decay=0,
            eps=1e-8,
            maximize=False,
        )


def _mapped(path: Path, size: int, dtype: torch.dtype) -> Tensor:
    return torch.from_file(str(path), shared=True, size=size, dtype=dtype)
