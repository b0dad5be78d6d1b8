"""Which cluster a command is to use. The bare package asks too, so this needs none of the training stack."""

import os


def cluster_address(address: str | None) -> str:
    """A job finds its cluster in RAY_ADDRESS. A bare `ray.init()` would join whatever last ran here."""
    return address or os.environ.get("RAY_ADDRESS") or "local"
