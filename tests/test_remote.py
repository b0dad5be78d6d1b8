import pytest

from raysearch import remote, workflows
from raysearch.errors import StorageError
from raysearch.runs.store import Store


def test_audio_counts_from_a_remote_manifest_whatever_its_name():
    found = remote.beside("s3://b/corpus/m.csv?region=x", "../wav/why? #1 100%.wav")
    assert found == "s3://b/wav/why%3F%20%231%20100%25.wav?region=x"


def test_a_manifest_and_its_audio_are_read_by_address(manifest):
    by_address, by_path = workflows.check(manifest.as_uri()), workflows.check(manifest)
    assert (by_address["cells"], by_address["labels"]) == (by_path["cells"], by_path["labels"])


@pytest.mark.parametrize("address", ["s3://key:hun/ter2@bucket/run", "s3://bucket/run?secret_key=hunter2"])
def test_credentials_in_an_address_are_refused_and_not_repeated(cli, address):
    for command in ("status", "check"):
        result = cli(command, address)
        assert result.is_refusal_of("AWS_ACCESS_KEY_ID")
        assert "ter2" not in result.err


def test_only_a_store_that_has_answered_is_waited_for_and_only_for_passing_faults():
    def failing(*messages):
        left = list(messages)

        def action():
            if left:
                raise OSError(left.pop())
            return "done"

        return action

    address = "s3://bucket/run?endpoint_override=patience.invalid"
    with pytest.raises(StorageError, match="NETWORK_CONNECTION"):
        remote.with_retries(address, failing("AWS Error NETWORK_CONNECTION"))
    assert remote.with_retries(address, failing()) == "done"
    assert remote.with_retries(address, failing("AWS Error NETWORK_CONNECTION", "HTTP status 503")) == "done"
    with pytest.raises(StorageError, match="ACCESS_DENIED"):
        remote.with_retries(address, failing("AWS Error ACCESS_DENIED"))


def test_a_copy_outlives_its_source(tmp_path):
    store = Store(tmp_path)
    store.write("a", b"first")
    store.copy("a", "in/b")
    store.write("a", b"second")
    assert (store.read("in/b"), store.names("in")) == (b"first", ["b"])
