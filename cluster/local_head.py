"""Run `ray start --head` on this machine until Ctrl-C, with authentication on and all traffic on loopback.

    python cluster/local_head.py [further options of `ray start`]

The token is the one that `ray job submit` will look for: RAY_AUTH_TOKEN, the file in RAY_AUTH_TOKEN_PATH, or
~/.ray/auth_token, which is made if it is missing.
"""

import os
import subprocess
import sys
from pathlib import Path

from raysearch.features.cache import cache_root
from raysearch.search.runtime.loopback import loopback_environment


def main() -> None:
    ray = [sys.executable, "-m", "ray.scripts.scripts"]
    environment = dict(os.environ)
    if not {"RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH"} & environment.keys():
        subprocess.run([*ray, "get-auth-token", "--generate"], check=True, stdout=subprocess.DEVNULL)
        environment["RAY_AUTH_TOKEN_PATH"] = str(Path.home() / ".ray" / "auth_token")
    home = cache_root() / "ray-home"
    home.mkdir(parents=True, exist_ok=True)
    environment |= loopback_environment(home)
    environment["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{environment['PATH']}"  # the `python` of jobs
    os.execve(sys.executable, [*ray, "start", "--head", "--block", "--disable-usage-stats", *sys.argv[1:]], environment)


if __name__ == "__main__":
    main()
