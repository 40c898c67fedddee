"""Seeded random pipelines, and plain sequential execution to compare them with."""

import copy
import inspect
import random
import zlib

import numpy as np

import tiercut

INPUTS = ("photo", "settings")


def described(value):
    """Equal only for values of the same types, shapes and bytes throughout."""
    if isinstance(value, np.ndarray | np.generic):
        content = value.tolist() if value.dtype.hasobject else value.tobytes()
        return type(value).__name__, value.dtype.str, value.shape, content
    if isinstance(value, list | tuple | dict):
        items = [part for pair in value.items() for part in pair] if isinstance(value, dict) else value
        return type(value).__name__, [described(item) for item in items]
    return type(value).__name__, repr(value)


def spoil(value):
    if isinstance(value, np.ndarray):
        value[...] = 0
    elif isinstance(value, list | dict):
        value.clear()


def random_task(name, parameters, kind):
    """Its result depends on every bit and type of its arguments, which it then overwrites."""

    def task(**arguments):
        seed = zlib.crc32(repr((name, described(arguments))).encode())
        for value in arguments.values():
            spoil(value)
        draw = np.random.default_rng(seed)
        return [
            draw.random((40, 50), np.float32),
            draw.integers(0, 256, (3, 32, 32), np.uint8),
            {"seed": seed, 3: [draw.random(), None, np.float16(seed % 7)], (1, "a"): draw.bytes(300)},
            (str(seed), [draw.random(3), True]),
            [seed],
        ][kind]

    task.__signature__ = inspect.Signature([inspect.Parameter(each, 1) for each in parameters])
    return task


class RandomApp:
    def __init__(self, seed, tasks=6):
        draw = random.Random(seed)
        self.functions, self.pins = {}, {}
        for name in (f"t{number}" for number in range(tasks)):
            sources = [*INPUTS, *self.functions]
            parameters = draw.sample(sources, draw.randint(name == "t0", min(3, len(sources))))
            self.functions[name] = random_task(name, parameters, draw.randrange(5))
            self.pins[name] = "device" if draw.random() < 0.15 else None
        self.pipeline = tiercut.Pipeline()
        for name in draw.sample(list(self.functions), tasks):
            self.pipeline.task(self.functions[name], name=name, pin=self.pins[name])
        self.free = [name for name, pin in self.pins.items() if pin is None]
        self.outputs = [*self.pipeline.definition.exits, draw.choice(list(self.functions))]

    def feed(self, seed=0):
        values = {"photo": np.random.default_rng(seed).random((60, 60)), "settings": {"gain": [seed, 2.5]}}
        return {name: values[name] for name in self.pipeline.definition.inputs}

    def sequential(self, feed):
        values = dict(feed)
        for name, function in self.functions.items():
            names = inspect.signature(function).parameters
            values[name] = function(**{each: copy.deepcopy(values[each]) for each in names})
        return [values[name] for name in self.outputs]
