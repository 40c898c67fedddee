"""Ever wider searches, until one is complete or the time is up."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from tiercut.errors import InputError
from tiercut.graphs.arrays import Floats, Ints
from tiercut.graphs.problem import Plan, Problem
from tiercut.planners.blind import AllEdge, AllLocal, Random, RoundRobin
from tiercut.planners.exact.bounds import Bounds, tabulate
from tiercut.planners.exact.cells import closed_cells
from tiercut.planners.exact.paths import steady_mixtures
from tiercut.planners.exact.relaxation import Relaxation
from tiercut.planners.exact.search import best_sides, search
from tiercut.planners.greedy import Greedy
from tiercut.planners.td import TemporalDifference

ROUNDING = 1e-12
FIRST_WIDTHS = (8, 128)
ASCENT_STEPS = 40
MAX_HISTORY = 30_000_000  # rows kept over a whole pass
MAX_WIDTH = 2**17
# Device, uplink, edge and downlink.
STEADY_SHARES = np.array([
    [4, 0, 0, 0], [0, 4, 0, 0], [0, 0, 4, 0], [0, 0, 0, 4], [0, 2, 0, 2], [1, 3, 0, 0], [1, 0, 0, 3], [1, 1.5, 0, 1.5],
]) / 4  # fmt: skip


@dataclass(frozen=True)
class Exact:
    """Stops after `time_limit_s`, or once no plan can have `gap` more profit than the one in hand."""

    time_limit_s: float = 1.0
    gap: float = 0.0

    def __post_init__(self) -> None:
        if not self.time_limit_s > 0:
            raise InputError(f"The time limit must be above 0 seconds, not {self.time_limit_s}.")
        if not self.gap >= 0:
            raise InputError(f"The gap must be 0 or more, not {self.gap}.")

    def plan(self, problem: Problem) -> Plan:
        solver = _Solver(problem, self.gap)
        solver.search_narrowly()
        if not solver.is_done:
            with _alarm(solver.stop, self.time_limit_s):
                solver.search_widely()
        if not solver.is_proved:
            solver.try_baselines()
        return solver.result()


@contextmanager
def _alarm(stop: Ints, after_s: float) -> Iterator[None]:
    """Kernels have no clock, but they release the interpreter, so a thread can raise a flag for them."""
    timer = threading.Timer(min(after_s, threading.TIMEOUT_MAX), stop.fill, [1])
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


class _Solver:
    def __init__(self, problem: Problem, gap: float) -> None:
        self.problem, self.gap, self.tasks = problem, gap, len(problem.order)
        self.stop = np.zeros(1, np.int64)
        self.relaxation = Relaxation(problem.costs, self.stop)
        self.best = AllEdge().plan(problem)
        self.least_loss = 0.0

    @property
    def to_beat(self) -> float:
        return (1 - self.best.profit) * (1 - ROUNDING)

    @property
    def is_proved(self) -> bool:
        return self.least_loss >= self.to_beat

    @property
    def is_done(self) -> bool:
        return self.least_loss + self.gap >= self.to_beat or bool(self.stop[0])

    def offer(self, plan: Plan) -> None:
        if plan.profit > self.best.profit:
            self.best = plan

    def search_narrowly(self) -> None:
        bounds = tabulate(self.relaxation, steady_mixtures(STEADY_SHARES, self.tasks))
        for width in FIRST_WIDTHS[: 1 if self.tasks > 100 else 2]:
            if not self.is_done:
                self.search(bounds, width)

    def search_widely(self) -> None:
        mixtures, width = self.tuned_mixtures(), 16
        while not self.is_done and width <= min(MAX_WIDTH, MAX_HISTORY // self.tasks):
            if self.problem.costs.crossing and width >= 64:
                for mixture in mixtures[:1]:
                    self.relaxation.pin_the_certain(mixture, self.to_beat)
            fees = np.stack([self.relaxation.solve(mixture).fees for mixture in mixtures], axis=-1)
            self.search(tabulate(self.relaxation, mixtures, fees), width)
            width *= 4

    def tuned_mixtures(self) -> Floats:
        """The best mixture found, then blends of it that suit plans which lean on one resource."""
        steady = steady_mixtures(np.eye(4), self.tasks)
        best, highest = steady[0], -np.inf
        for relaxed in islice(self.relaxation.ascend(), ASCENT_STEPS):
            self.offer(self.problem.price_sides(relaxed.sides))
            self.least_loss = max(self.least_loss, relaxed.least_loss)
            if relaxed.least_loss > highest:
                best, highest = relaxed.mixture, relaxed.least_loss
            if self.is_done:
                break
        return np.concatenate([best[None], 0.75 * best + 0.25 * steady, 0.25 * best + 0.75 * steady])

    def search(self, bounds: Bounds, width: int) -> None:
        costs, cells = closed_cells(self.problem.costs._replace(pin=self.relaxation.pin))
        kept, bounds = np.empty((self.tasks, width), np.int64), bounds._replace(unpaid=bounds.unpaid.copy())
        found, missed = search(costs, cells, bounds, self.to_beat, kept, self.stop)
        if found:
            self.offer(self.problem.price_sides(best_sides(kept)))
        self.least_loss = max(self.least_loss, missed)

    def try_baselines(self) -> None:
        for baseline in AllLocal(), RoundRobin(), Random(), Greedy(), TemporalDifference():
            self.offer(baseline.plan(self.problem))

    def result(self) -> Plan:
        bound = self.best.profit if self.is_proved else 1 - self.least_loss
        return replace(self.best, bound=bound, proved=self.is_proved)
