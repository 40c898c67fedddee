"""Where tiercut keeps what it can make again."""

import os
from pathlib import Path

import platformdirs


def cache_dir() -> Path:
    folder = Path(os.environ.get("TIERCUT_CACHE_DIR") or platformdirs.user_cache_dir("tiercut"))
    folder.mkdir(parents=True, exist_ok=True)
    return folder
