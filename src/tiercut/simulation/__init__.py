"""Policies against traces: the simulated world, its frame loop, and its Gymnasium environment."""

import gymnasium
import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

gymnasium.register("tiercut/Split-v0", "tiercut.simulation.environment:SplitEnv")
