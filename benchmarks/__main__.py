"""`python -m benchmarks [NAME...]` prints one Markdown table of all benchmarks, or of the named ones."""

import subprocess
import sys
from importlib import import_module
from pathlib import Path

HEADER = "| Measurement | tiercut | Peer | Peer's figure | Times better | Target |\n|---|---|---|---|---|---|"


def figure(value, unit):
    return "" if value is None else f"{value:,.0f} {unit}" if abs(value) >= 1000 else f"{value:.3g} {unit}"


def print_rows(name):
    for row in import_module(f"benchmarks.{name}").measure():
        cells = figure(row.ours, row.unit), row.peer, figure(row.theirs, row.unit), figure(row.ratio, "x")
        print(f"| {row.what} | {' | '.join(cells)} | {row.target} |", flush=True)


def main(names):
    if names[:1] == ["--rows"]:
        return print_rows(names[1])
    files = sorted(Path(__file__).parent.glob("[a-z]*.py"))
    print(HEADER, flush=True)
    # Each benchmark gets a fresh process, so that none inherits another's memory or threads.
    runs = [
        subprocess.run([sys.executable, "-m", "benchmarks", "--rows", name], check=False)
        for name in names or [file.stem for file in files if "\ndef measure(" in file.read_text()]
    ]
    return max(run.returncode for run in runs)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
