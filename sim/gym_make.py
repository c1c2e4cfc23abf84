"""Making a Gymnasium environment, with errors that name the cause. Importing this does not need Gymnasium."""

import importlib.util
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from qloop.drivers.errors import InputError, suggest


def require_gymnasium() -> None:
    if importlib.util.find_spec("gymnasium") is None:
        raise InputError('this needs Gymnasium, which is not installed; add the extra: pip install "qloop[gym]"')


def make_env(env_id: str, params: Mapping[str, Any], folder: Path = Path()) -> Any:
    """`env_id` is a registered ID, or "module:ID" for one that a module, perhaps in `folder`, registers."""
    require_gymnasium()
    import gymnasium

    if ":" in env_id and str(folder.resolve()) not in sys.path:
        sys.path.append(str(folder.resolve()))
    try:
        return gymnasium.make(env_id, **{"disable_env_checker": True, **params})
    except gymnasium.error.UnregisteredEnv:
        cure = suggest(env_id.rpartition(":")[2], gymnasium.registry)
        if not cure.startswith("did"):
            cure = "if a module of yours registers it, write gym:MODULE:ID"
        raise InputError(f"gym:{env_id}: no such environment is registered; {cure}") from None
    except Exception as error:
        raise InputError(f"gym:{env_id} could not be made: {type(error).__name__}: {error}") from error
