"""From the start of a process to its first output."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import tiercut
from benchmarks.harness import Row
from tests.models import classifier
from tiercut.demo.resnet import resnet18

PROGRAM = """
import os, numpy, {module}
session = {session}
session.run(None, {{"image": numpy.zeros((1, 3, {side}, {side}), "f4")}})
print(flush=True)
os._exit(0)
"""
ROUNDS = 7


def first_line_ms(*arguments):
    began_s = time.perf_counter()
    with subprocess.Popen([sys.executable, *arguments], stdout=subprocess.PIPE) as process:
        assert process.stdout.readline()
        took_ms = (time.perf_counter() - began_s) * 1e3
        process.stdout.read()
    return took_ms


def first_output(name, path, side):
    with tiercut.serve(path, listen="127.0.0.1:0") as worker:
        programs = [
            PROGRAM.format(
                module="tiercut",
                session=f"tiercut.Session({str(path)!r}, edge={worker.address!r})",
                side=side,
            ),
            PROGRAM.format(
                module="onnxruntime", session=f"onnxruntime.InferenceSession({str(path)!r})", side=side
            ),
        ]
        rounds = [[first_line_ms("-c", program) for program in programs] for _ in range(ROUNDS)]
    ours, bare = map(median, zip(*rounds, strict=True))
    return Row(
        f"Process start to first output, {name}", ours, "ms", "bare ONNX Runtime", bare, target="within 3x"
    )


def measure():
    with tempfile.TemporaryDirectory() as folder:
        yield first_output("a tiny model", classifier(Path(folder)).path, 32)
    yield first_output("ResNet-18", resnet18(), 224)
    yield Row(
        "`tiercut --help`", median(first_line_ms("-m", "tiercut", "--help") for _ in range(ROUNDS)), "ms"
    )
