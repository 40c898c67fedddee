"""An actor plays episodes on a batch of graphs of any sizes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tiercut.graphs.arrays import Ints
from tiercut.graphs.costs import Costs
from tiercut.planners.neural.features import FEATURES
from tiercut.planners.neural.process import Episodes
from tiercut.planners.neural.saved import window_of
from tiercut.training.networks import Agent, Encoding


class Rollout(NamedTuple):
    """Graphs go from largest to smallest, so those still running at a task are always the first ones."""

    episodes: list[Episodes]
    first_state: Tensor  # [layer, episode, hidden]
    reads: list[Tensor]  # for each task, [running episode, hidden]
    logits: list[Tensor]  # for each task, [running episode, side]


def roll_out(agent: Agent, episodes: Sequence[Episodes], rng: np.random.Generator | None = None) -> Rollout:
    """Draw each side with `rng`, or without it take the likelier one."""
    running = sorted(episodes, key=lambda each: -each.tasks)
    encoding, width = _encode(agent, running), FEATURES[agent.recipe.features].observed
    rollout = Rollout(running, encoding.state.repeat_interleave(len(running[0].observed), 1), [], [])
    absent = torch.from_numpy(np.arange(running[0].tasks) >= [[each.tasks] for each in running])
    absent, states = absent.to(agent.device), list(rollout.first_state)
    for task, own in enumerate(encoding.own.unbind(1)):
        running = [each for each in running if each.tasks > task]
        observed = torch.from_numpy(np.array([each.observed[:, :width] for each in running]))
        read = agent.decoder.read(observed.to(agent.device), own[: len(running)])
        window = slice(len(running)), window_of(task, agent.recipe.reach)
        logits = agent.decoder(read, encoding.memory[window], absent[window], states)
        for each, sides in zip(running, _choose(logits, rng), strict=True):
            each.step(sides)
        rollout.reads.append(read.flatten(0, 1))
        rollout.logits.append(logits.flatten(0, 1))
    return rollout


def play(agent: Agent, graphs: Sequence[Costs]) -> list[Episodes]:
    """The actor's own plan for each graph, as its exported planner would make it."""
    episodes = [Episodes(costs) for costs in graphs]
    with torch.inference_mode():
        roll_out(agent, episodes)
    return episodes


def _encode(agent: Agent, episodes: list[Episodes]) -> Encoding:
    of_tasks = FEATURES[agent.recipe.features].of_tasks
    graphs = [torch.from_numpy(of_tasks(each.costs, each.loads)).to(agent.device) for each in episodes]
    encoding: Encoding = agent.encoder(graphs)
    return encoding


def _choose(logits: Tensor, rng: np.random.Generator | None) -> Ints:
    scores = logits.detach().cpu().numpy()
    sides: Ints = np.argmax(scores if rng is None else scores + rng.gumbel(size=scores.shape), axis=-1)
    return sides
