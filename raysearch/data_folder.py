"""Where this machine keeps what cannot be computed again, and so must outlast the cache."""

import os
from pathlib import Path


def data_root() -> Path:
    folder = os.environ.get("RAYSEARCH_DATA")
    if not folder:
        import platformdirs  # the GPU checks run on machines without it

        folder = platformdirs.user_data_dir("raysearch")
    return Path(folder).expanduser().absolute()
