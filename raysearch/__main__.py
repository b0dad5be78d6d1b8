"""The entry point. It imports nothing else until it can answer Ctrl-C and SIGTERM."""

import signal
import sys


def main() -> None:
    """Run the command line. Ctrl-C and SIGTERM both end it with exit code 130."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        from raysearch.gc_control import gc_paused

        with gc_paused(freeze=True):
            from raysearch import cli

        cli.main()
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
