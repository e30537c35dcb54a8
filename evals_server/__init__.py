"""A release gate for LLM and RAG apps. docs/python.md describes the names in `__all__`.

They are imported on first use, so that commands do not pay for them. `__init__.pyi` gives their types.
"""

import gc
from importlib import import_module

__version__ = "0.2.0"

__all__ = ["Comparison", "EvalsError", "Result", "acompare", "agate", "arun", "compare", "gate", "run"]

_MODULES = {"EvalsError": "core.errors", "Comparison": "library.results", "Result": "library.results"}


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    # Collecting garbage among modules finds none, and would take a tenth of a small run.
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        return getattr(import_module(f"{__name__}.{_MODULES.get(name, 'library.calls')}"), name)
    finally:
        if was_enabled:
            gc.enable()


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
