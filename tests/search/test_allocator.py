import platform
import subprocess
import sys

import pytest

STEPS = """
import resource
from raysearch.search.runtime.worker import keep_freed_memory

def faults():
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    for _ in range(20):
        [b"x" * 2**20 for _ in range(40)]
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

print(faults(), keep_freed_memory() or faults())
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="The setting is glibc's.")
def test_later_steps_reuse_the_first_ones_pages():
    usual, kept = map(int, subprocess.check_output([sys.executable, "-c", STEPS]).split())
    assert kept < usual / 10
