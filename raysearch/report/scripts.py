"""What the scripts in `analysis/` share."""

import argparse
import contextlib
from collections.abc import Iterator

from raysearch.errors import UserError


@contextlib.contextmanager
def script(description: str | None) -> Iterator[argparse.ArgumentParser]:
    """A parser; inside the block, a user's mistake exits 2 with its message."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    try:
        yield parser
    except (UserError, OSError) as error:
        parser.exit(2, f"Error: {error}\n")
