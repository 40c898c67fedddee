"""Section 5.6, simulated: Q-learning under Algorithm 2 for three intervals of 20 minutes."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from tiercut.files.archives import Arrays
from tiercut.policies.agents.recipes import EPSILON, LIVE_PERIOD_S, QLearning, Tabular
from tiercut.policies.contract import Policy, Setting
from tiercut.simulation import Run, Setup
from tiercut.simulation.scenario import paper_scenarios
from tiercut.simulation.training import most_used
from tiercut.studies.eyewear.scenarios import means_by_interval

FPS = 1.3  # the paper's all-local run spent 9.2 kJ an interval, at 5.89 J a frame
INTERVAL_FRAMES = round(20 * 60 * FPS)
PRUNED_SPLITS = 30
STARTS = ("blank", "frozen", "learning", "all-local")
SPLIT_SETS = ("all splits", f"{PRUNED_SPLITS} splits")
OTHER_DAY = 10**6  # added to the seed, so that an agent meets other draws than it was trained on


class HardwareJob(NamedTuple):
    setup: Setup
    frames: int  # of training, an interval


class Pretrained(NamedTuple):
    recipe: Tabular
    learned: Arrays

    def start(self, setting: Setting) -> Policy:
        return self.recipe.resume(setting, self.learned)


def run_hardware(job: HardwareJob) -> dict[str, Any]:
    """`means` by SPLIT_SETS, STARTS, interval and MEANS, and the `trained` miss rate by SPLIT_SETS."""
    training = job.setup.model_copy(update={"scenario": paper_scenarios(job.frames)["weights"]})
    whole = Run(training, QLearning()).play()
    pruned = Run(training, QLearning(splits=most_used(whole.tally.uses, PRUNED_SPLITS))).play()
    changes = {
        "scenario": paper_scenarios(INTERVAL_FRAMES)["weights"],
        "fps": FPS,
        "seed": training.seed + OTHER_DAY,
    }
    worn = training.model_copy(update=changes)
    trained = whole, pruned
    means = [[means_by_interval(Run(worn, start).play()) for start in _starts(run)] for run in trained]
    return {"means": np.array(means), "trained": np.array([run.summary["miss_rate"] for run in trained])}


def _starts(trained: Any) -> list[Any]:
    """All three agents explore, as in line 8 of Algorithm 2."""
    live, learned = replace(trained.recipe, period_s=LIVE_PERIOD_S, epsilon=EPSILON), trained.policy.learned()
    return [live, Pretrained(replace(live, frozen=True), learned), Pretrained(live, learned), "local"]
