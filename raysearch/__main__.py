"""The entry point. It imports nothing else until it can answer Ctrl-C and SIGTERM."""

import signal
import sys


def main() -> None:
    """Run the command line. Ctrl-C and SIGTERM both end it with exit code 130."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        from raysearch import cli

        cli.main()
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
