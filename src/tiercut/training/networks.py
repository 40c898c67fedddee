"""The actor and the critic of the DAG paper's Fig. 3 and 4.

Tensors are [graph, sample, ...]: the samples of one graph share its encoding.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_sequence, pad_packed_sequence, pad_sequence

from tiercut.planners.neural.features import FEATURES
from tiercut.training.recipes import Recipe


class Encoding(NamedTuple):
    memory: Tensor  # [graph, task, hidden]: what the decoder attends to
    own: Tensor  # [graph, task, hidden]: what it is told of the task to decide
    state: Tensor  # [layer, graph, hidden]


class Encoder(nn.Module):
    """With `looks_ahead` it reads the order backwards, so that a task's output sums up the tasks after it."""

    def __init__(self, recipe: Recipe) -> None:
        super().__init__()
        self.embed = nn.Linear(FEATURES[recipe.features].per_task, recipe.hidden)
        self.gru = nn.GRU(recipe.hidden, recipe.hidden, recipe.layers)
        self.own = nn.Linear(2 * recipe.hidden, recipe.hidden) if recipe.looks_ahead else None

    def forward(self, graphs: list[Tensor]) -> Encoding:
        """Each graph is [task, feature], and the largest comes first."""
        packed = pack_sequence([tasks if self.own is None else tasks.flip(0) for tasks in graphs])
        embedded = packed._replace(data=self.embed(packed.data).relu())
        output, state = self.gru(embedded)
        memory, sizes = pad_packed_sequence(output, batch_first=True)
        if self.own is None:
            return Encoding(memory, torch.zeros_like(memory), state)
        own = self.own(torch.cat([pad_packed_sequence(embedded, batch_first=True)[0], memory], -1))
        return Encoding(_turned_round(memory, sizes), _turned_round(own, sizes), state)


def _turned_round(padded: Tensor, sizes: Tensor) -> Tensor:
    source = (sizes[:, None] - 1 - torch.arange(padded.shape[1])) % padded.shape[1]
    return padded.take_along_dim(source[..., None].to(padded.device), 1)


class Decoder(nn.Module):
    def __init__(self, recipe: Recipe) -> None:
        super().__init__()
        self.embed = nn.Linear(FEATURES[recipe.features].observed, recipe.hidden)
        self.cells = nn.ModuleList(nn.GRUCell(recipe.hidden, recipe.hidden) for _ in range(recipe.layers))
        self.mix = nn.Linear(3 * recipe.hidden, recipe.hidden)
        self.choose = nn.Linear(recipe.hidden, 2)

    def read(self, observed: Tensor, own: Tensor) -> Tensor:
        return torch.relu(self.embed(observed) + own[:, None])

    def forward(self, read: Tensor, window: Tensor, absent: Tensor, states: list[Tensor]) -> Tensor:
        """The logits of one decision. Each layer's state, [episode, hidden], is replaced in `states`."""
        output = read.flatten(0, 1)
        for layer, cell in enumerate(self.cells):
            output = states[layer] = cell(output, states[layer][: len(output)])
        query = output.view_as(read)
        scores = (query @ window.mT).masked_fill(absent[:, None], -torch.inf)
        joined = torch.cat([query, scores.softmax(-1) @ window, read], -1)
        logits: Tensor = self.choose(self.mix(joined).relu())
        return logits


class Critic(nn.Module):
    """A GRU over the decisions so far, as the decoder read them, started from the encoder's last state."""

    def __init__(self, recipe: Recipe) -> None:
        super().__init__()
        self.gru = nn.GRU(recipe.hidden, recipe.hidden, recipe.layers)
        self.value = nn.Linear(recipe.hidden, 1)

    def forward(self, reads: list[Tensor], state: Tensor) -> Tensor:
        """The values, [task, episode], from a tensor of [running episode, hidden] for each task."""
        packed = nn.utils.rnn.PackedSequence(torch.cat(reads), torch.tensor([len(read) for read in reads]))
        output, _ = self.gru(packed, state)
        values = self.value(output.data)[:, 0].split([len(read) for read in reads])
        return pad_sequence(list(values), batch_first=True)


class Agent(nn.Module):
    """The encoder and the decoder are the actor."""

    def __init__(self, recipe: Recipe) -> None:
        super().__init__()
        self.recipe = recipe
        self.encoder, self.decoder, self.critic = Encoder(recipe), Decoder(recipe), Critic(recipe)

    @property
    def device(self) -> torch.device:
        return self.decoder.choose.weight.device
