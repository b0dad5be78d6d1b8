"""Which cluster a command is to use. The bare package asks too, so this needs none of the training stack."""

import os


def cluster_address(address: str | None) -> str:
    """Return `address`, else RAY_ADDRESS (where a job finds its cluster), else "local".

    It never returns None, because a bare `ray.init()` would join whichever cluster last ran on this machine.
    """
    return address or os.environ.get("RAY_ADDRESS") or "local"
