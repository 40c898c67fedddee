"""Where tiercut keeps what it can make again."""

import os
from pathlib import Path

import platformdirs

from tiercut.files.disk import make_folder


def cache_dir() -> Path:
    return make_folder(os.environ.get("TIERCUT_CACHE_DIR") or platformdirs.user_cache_dir("tiercut"))
