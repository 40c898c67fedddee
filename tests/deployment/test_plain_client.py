import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime

from tests.models import assert_same

ROOT = Path(__file__).parents[2]
FILES = [
    "tests/deployment/plain_client.py",
    "tests/wire/from_the_manual.py",
    "src/tiercut/transport/tiercut.proto",
]


def test_a_client_written_from_the_docs_gets_the_models_answer(cli, case, worker, keys, tmp_path):
    assert cli("export", case.path, "--split", "2,2", "-o", tmp_path / "parts").status == 0
    np.savez(tmp_path / "in.npz", **case.feeds[0])
    for file in FILES:
        shutil.copy(ROOT / file, tmp_path)
    arguments = ["parts", worker.address, keys / "device", "in.npz", "out.npz"]
    subprocess.run([sys.executable, "plain_client.py", *arguments], cwd=tmp_path, check=True)
    expected = onnxruntime.InferenceSession(case.path).run(None, case.feeds[0])
    assert_same([np.load(tmp_path / "out.npz")["logits"]], expected)
