from .engine import Sweep as Sweep
