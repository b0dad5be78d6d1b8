"""The environment in which a Ray cluster stays on this machine.

Left alone, Ray listens on the outward interface, and asks cloud metadata addresses at start even with usage
statistics off. Ray reads some of these variables when it is imported, so this module does not import it.
"""

import os
import site
import sys
from pathlib import Path


def loopback_environment(home: Path) -> dict[str, str]:
    """Return the environment variables that keep Ray on loopback.

    `home` is a scratch folder. A `ray_bootstrap_config.yaml` is written there, because Ray skips its metadata requests
    only if the home folder has that file.
    """
    (home / "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")
    cache = os.environ.get("XDG_CACHE_HOME") or str(Path.home() / ".cache")
    direct = "127.0.0.1,localhost"
    already_direct = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    if already_direct:
        direct = f"{already_direct},{direct}"
    return {
        "HOME": str(home),
        # What would otherwise be looked for in the scratch home.
        "XDG_CACHE_HOME": cache,
        "PYTHONUSERBASE": site.getuserbase(),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "",  # `ray start` otherwise reports that reporting is off
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
        "NCCL_SOCKET_IFNAME": "lo",
        "no_proxy": direct,
        "NO_PROXY": direct,
    }
