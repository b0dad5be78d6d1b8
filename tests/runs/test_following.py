import queue
import sys
import threading

from raysearch import workflows
from raysearch.progress import ignore
from raysearch.runs.folder import RunFolder
from raysearch.runs.lease import hold_lease, publishing


def test_following_waits_for_a_job_to_resume_and_shows_its_encoding_without_counting_back(run, monkeypatch):
    monkeypatch.setattr("raysearch.runs.lease.RENEW_SECONDS", 0.05)
    monkeypatch.setattr(sys.modules["raysearch.workflows.status"], "POLL_SECONDS", 0.05)
    is_waiting = threading.Event()
    shown = queue.Queue()
    counts = []

    def job():
        is_waiting.wait(60)
        store = RunFolder(run.location).store
        with hold_lease(store):
            report = publishing(store, ignore)
            for done in (10, 40, 20, 50):  # as from two workers
                report("Encoding audio", done, 100)
                counts.extend(shown.get(timeout=60) for _ in range(8))

    thread = threading.Thread(target=job)
    thread.start()
    status = workflows.status(
        run.location, follow=True, say=lambda _: is_waiting.set(), on_progress=lambda task, done, _: shown.put(done)
    )
    thread.join()
    assert counts == sorted(counts) and set(counts) == {10, 40, 50}
    assert (status["state"], status["activity"]) == ("interrupted", None)
