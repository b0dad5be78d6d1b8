import pytest

from tests.support.network import Network, address
from tests.support.sessions import as_flags


@pytest.fixture(scope="session")
def network(tmp_path_factory, manifest):
    network = Network(tmp_path_factory.mktemp("network"))
    try:
        network.start()
        network.upload(manifest.parent, "corpus")
        yield network
    finally:
        network.end()


@pytest.fixture(scope="session")
def search(network, tiny, spec_path, manifest):
    """Send a search whose manifest, audio and run folder are all in the object store."""

    def submit(name, *arguments, **settings):
        flags = as_flags(tiny(*arguments, data__manifest=address(f"corpus/{manifest.name}"), **settings))
        return network.submit(spec_path, "--out", address(name), *flags)

    return submit
