"""What the data check reports."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Problem:
    """One finding of the data check. A fatal one stops a run, and any other is shown as a note."""

    kind: str
    message: str
    items: list[str] = field(default_factory=list)  # every file, speaker or cell that it concerns
    fatal: bool = False


@dataclass
class Reading:
    """How the manifests were understood."""

    columns: dict[str, dict[str, str]] = field(default_factory=dict)  # by file: what was taken for what
    unused: dict[str, list[str]] = field(default_factory=dict)  # by file: the other headers
    fallbacks: list[Problem] = field(default_factory=list)
