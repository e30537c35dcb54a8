"""A release gate for LLM and RAG apps. docs/python.md describes the names in `__all__`."""

from importlib import import_module

__version__ = "0.1.0"

__all__ = ["Comparison", "EvalsError", "Result", "acompare", "agate", "arun", "compare", "gate", "run"]

# Type checkers take this name as true. Importing it from `typing` would slow every command down.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from evals_server.core.errors import EvalsError
    from evals_server.library.calls import acompare, agate, arun, compare, gate, run
    from evals_server.library.results import Comparison, Result
else:
    _MODULES = {"EvalsError": "core.errors", "Comparison": "library.results", "Result": "library.results"}

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES.get(name, 'library.calls')}"), name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
