"""The actor's and the critic's loss on a rollout. Arrays are [task, graph, sample]."""

from collections.abc import Iterable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import huber_loss, log_softmax
from torch.nn.utils.rnn import pad_sequence

from tiercut.graphs.structure import UNPINNED
from tiercut.training.networks import Agent
from tiercut.training.recipes import Recipe
from tiercut.training.rollout import Rollout

_USUAL_SPREAD = 0.1  # of advantages, in mean tasks. Graphs with a far larger one must not drown the others


def loss_of(agent: Agent, rollout: Rollout, entropy_bonus: float) -> Tensor:
    recipe, episodes, device = agent.recipe, rollout.episodes, agent.device
    sides = _padded((each.sides for each in episodes), device)
    free = _padded((each.costs.pin[:, None] == UNPINNED for each in episodes), device)
    # The critic only watches the actor: its loss does not reach the actor's weights.
    values = agent.critic([read.detach() for read in rollout.reads], rollout.first_state.detach())
    compare = _among_samples if recipe.samples > 1 else _alone
    advantages, critic_loss = compare(recipe, rollout, values.view(sides.shape))
    log_chances = log_softmax(pad_sequence(rollout.logits, batch_first=True), -1).view(*sides.shape, 2)
    entropy = -(log_chances.exp() * log_chances).sum(-1)
    gain = log_chances.take_along_dim(sides[..., None], -1)[..., 0] * advantages + entropy_bonus * entropy
    return (critic_loss - gain * free).sum() / sum(each.sides.size for each in episodes)


def _alone(recipe: Recipe, rollout: Rollout, values: Tensor) -> tuple[Tensor, Tensor]:
    """Algorithm 2, lines 18 and 20."""
    rewards = _padded((each.rewards for each in rollout.episodes), values.device).float()
    advantages = _advantages(recipe, rewards, values.detach())
    return advantages, (advantages + values.detach() - values).square()


def _among_samples(recipe: Recipe, rollout: Rollout, values: Tensor) -> tuple[Tensor, Tensor]:
    """Judge a sample against the others on its graph, so that the critic need only learn how they differ."""
    rewards = _padded((each.rewards * each.tasks for each in rollout.episodes), values.device).float()
    rewards, values = rewards - rewards.mean(-1, keepdim=True), values - values.mean(-1, keepdim=True)
    advantages = _advantages(recipe, rewards, values.detach())
    sizes = torch.tensor([[each.tasks] for each in rollout.episodes], device=values.device)
    spread = (advantages.square().mean(-1, keepdim=True).sum(0) / sizes).sqrt()
    critic_loss = huber_loss(values, advantages + values.detach(), reduction="none")
    return advantages / (spread + _USUAL_SPREAD), critic_loss


def _advantages(recipe: Recipe, rewards: Tensor, values: Tensor) -> Tensor:
    """Generalised advantage estimation. A trace decay of 1 gives the discounted return less the value."""
    advantages = rewards - values
    advantages[:-1] += recipe.discount * values[1:]
    for task in reversed(range(len(advantages) - 1)):
        advantages[task] += recipe.discount * recipe.trace_decay * advantages[task + 1]
    return advantages


def _padded(graphs: Iterable[NDArray[np.generic]], device: torch.device) -> Tensor:
    return pad_sequence([torch.from_numpy(tasks) for tasks in graphs]).to(device)
