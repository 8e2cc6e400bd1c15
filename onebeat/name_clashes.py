"""Onebeat installs the packages `alerts`, `reconcile` and `tasks`, and so may the app."""

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, module_from_spec
from pathlib import Path

# The packages that need each, and what they do.
_TURNS_OFF = {
    "alerts": ({"alerts", "reconcile"}, "alerts, checks and reconcile"),
    "reconcile": ({"reconcile"}, "reconcile"),
}


def hidden() -> set[str]:
    """Those of Onebeat's packages that cannot be imported here."""
    name = _clash()
    return _TURNS_OFF[name][0] if name else set()


def notice() -> str | None:
    name = _clash()
    return name and (
        f"The app's own `{name}` hides Onebeat's package of that name, "
        f"which turns off Onebeat's {_TURNS_OFF[name][1]}. Scheduling is not affected"
    )


def step_aside(name: str) -> bool:
    """While Onebeat's package `name` is being imported: put the app's in its place, if it has one.

    Python prefers an installed package to a folder with no __init__.py, wherever that is.
    """
    spec = PathFinder.find_spec(name, [each for each in sys.path if not _has_onebeat(each)])
    if not spec or not (spec.loader or any(any(f.rglob("*.py")) for f in _folders(spec))):
        return False
    module = sys.modules[name] = module_from_spec(spec)
    if spec.loader:
        spec.loader.exec_module(module)
    return True


def _clash() -> str | None:
    for name in _TURNS_OFF:
        # Celery looks for the app's modules in the working folder first, and perhaps only later.
        local = None if name in sys.modules else PathFinder.find_spec(name, [os.getcwd()])
        spec = local if local and local.loader else find_spec(name)
        if not (spec and any(_has_onebeat(folder.parent) for folder in _folders(spec))):
            return name
        if not any((folder / "hosting.py").exists() for folder in _folders(spec)):
            return name  # Another package was installed over Onebeat's.
    return None


def _folders(spec: ModuleSpec) -> list[Path]:
    return [Path(each) for each in spec.submodule_search_locations or ()]


def _has_onebeat(folder: str | Path) -> bool:
    return Path(folder, "onebeat", "runtime.py").exists()
