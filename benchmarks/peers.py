"""Peers whose requirements clash with tiercut's get an environment of their own under .cache/."""

import json
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def peer_python(name, *requirements):
    """The interpreter of an environment that holds the requirements. The first call installs them."""
    folder = ROOT / ".cache" / "peers" / name
    python = folder / ("Scripts" if sys.platform == "win32" else "bin") / "python"
    installed, wanted = folder / "installed.txt", "\n".join(requirements)
    if not installed.exists() or installed.read_text() != wanted:
        venv.create(folder, with_pip=True, clear=True)
        subprocess.run([python, "-m", "pip", "install", "-q", *requirements], check=True, stdout=sys.stderr)
        installed.write_text(wanted)
    return python


def ask_peer(python, script, request):
    """Run a script that reads one JSON value from standard input and prints one as its last line."""
    done = subprocess.run(
        [python, script], input=json.dumps(request), stdout=subprocess.PIPE, text=True, check=True
    )
    return json.loads(done.stdout.splitlines()[-1])
