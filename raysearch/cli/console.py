"""Where the commands write: results on stdout, everything else on stderr."""

import contextlib
import json
import os
import sys
import time
from collections.abc import Iterator
from typing import Any, TextIO

from rich.console import Console
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    SpinnerColumn,
    TaskID,
    TextColumn,
    TimeRemainingColumn,
)

from raysearch.fairness.measures import SCORES
from raysearch.results.wording import GAP_NAMES, duration, figure

_SECONDS_BETWEEN_LINES = 5
_FRONT_SHOWN = 5
RESUMES = "Interrupted. What was finished is kept, and the same command goes on from there."


def console(file: TextIO | None = None) -> Console:
    """Return a console that writes to `file`, or to stdout.

    Markup is off, so that a user's label such as `[b]` stays text. Piped output is never wrapped.
    """
    file = file or sys.stdout
    return Console(file=file, markup=False, highlight=False, emoji=False, width=None if file.isatty() else 240)


def say(message: str) -> None:
    console().print(message, soft_wrap=True)


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=1, allow_nan=False))


def _succeeded(status: dict[str, Any]) -> int:
    """Count the trials that are done for good. A failed one is tried again when the run resumes."""
    return status["done"] - len(status["failed"])


def _status_line(status: dict[str, Any]) -> str:
    parts = [f"{_succeeded(status)}/{status['trials']} trials done"]
    if status["failed"]:
        parts.append(f"{len(status['failed'])} failed")
    if status["seconds_left"] is not None:
        parts.append(f"about {duration(status['seconds_left'])} left")
    points = list(dict.fromkeys(f"{row['score']:.1f}/{row['gap']:.1f}" for row in status["front"]))
    shown = " ".join(points[:_FRONT_SHOWN])
    if len(points) > _FRONT_SHOWN:
        shown += " ..."
    axes = f"{SCORES[status['scored_by']]}/{GAP_NAMES[status['measure']]}"
    return f"{', '.join(parts)}. Front ({axes}): {shown or 'empty'}"


class Display:
    """Shows a workflow's progress: as bars on a terminal, and as plain lines in a job's log or a pipe."""

    def __init__(self, file: TextIO) -> None:
        self._console = console(file)
        self._live = file.isatty()
        text = TextColumn("{task.description}", markup=False)
        self.bars = Progress(
            SpinnerColumn("line"),
            BarColumn(20),
            MofNCompleteColumn(),
            text,
            TimeRemainingColumn(compact=True),
            console=self._console,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
            disable=not self._live,
        )
        self._tasks: dict[str, TaskID] = {}
        self._printed: dict[str, tuple[float, int]] = {}  # by task: when a line was last printed, and its count

    def say(self, message: str) -> None:
        self._console.print(message, soft_wrap=True)

    def _is_due(self, key: str, done: int, on_change: bool) -> bool:
        """Return whether to print a line now: every few seconds and, with `on_change`, whenever the count changes."""
        printed_at, printed_count = self._printed.setdefault(key, (time.monotonic(), -1))
        due = (on_change and done != printed_count) or time.monotonic() - printed_at > _SECONDS_BETWEEN_LINES
        if due:
            self._printed[key] = (time.monotonic(), done)
        return due

    def _bar(self, key: str, text: str, done: int, total: int) -> None:
        if key not in self._tasks:
            self._tasks[key] = self.bars.add_task(text, total=total)
        self.bars.update(self._tasks[key], description=text, completed=done, total=total, visible=done < total)
        if done < total:  # only while there is a bar, so that a debugger's prompt is not drawn over
            self.bars.start()
        elif self.bars.finished:
            self.bars.stop()

    def progress(self, task: str, done: int, total: int) -> None:
        if self._live and not task.startswith(("Training", "Evaluating")):
            self._bar(task, task, done, total)
        elif done < total and self._is_due(task, done, on_change=False):
            self.say(f"{task}: {done}/{total}")

    def status(self, status: dict[str, Any]) -> None:
        if self._live:
            self._bar("trials", _status_line(status).partition(" ")[2], _succeeded(status), status["trials"])
        elif self._is_due("trials", status["done"], on_change=True):
            self.say(_status_line(status))

    def checkpoint(self, row: dict[str, Any]) -> None:
        self.say(
            f"{row['checkpoint']}  epoch {row['epoch']:.3g}  lambda {row['lambda']:.3f}  loss {row['train_loss']:.3f}  "
            f"dev {SCORES[row['scored_by']]} {figure(row['score'])}  "
            f"{GAP_NAMES[row['measure']]} {figure(row['gap'])}  "
            f"loss gap {figure(row['loss_gap'], 3)}"
        )


@contextlib.contextmanager
def display(interrupted: str = RESUMES) -> Iterator[Display]:
    """Yield a `Display`, which prints `interrupted` on Ctrl-C.

    It writes to a copy of stderr, which still reaches the user while a search sends stderr itself to the log.
    """
    with contextlib.ExitStack() as stack:
        file: TextIO = sys.stderr
        if sys.stderr is sys.__stderr__:
            file = stack.enter_context(os.fdopen(os.dup(2), "w", buffering=1, errors="replace"))
        shown = Display(file)
        try:
            yield shown
        except KeyboardInterrupt:
            shown.say(interrupted)
            raise
        finally:
            if shown.bars.live.is_started:
                shown.bars.stop()
