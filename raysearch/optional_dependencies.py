"""The libraries that only `raysearch[train]` installs."""

import importlib.util

from raysearch.errors import UserError

SEARCH_MODULES = ("ray", "deepspeed")


def require_train_extra(*modules: str) -> None:
    """Raise UserError unless the training libraries, and these further modules, are installed."""
    for module in ("torch", "transformers", "peft", *modules):
        if importlib.util.find_spec(module) is None:
            raise UserError(
                f"This command needs the training stack, and {module} is not installed. "
                "Install raysearch with its `train` extra: pip install '.[train]' in a clone."
            )
