from evals_server.core.errors import EvalsError
from evals_server.library.calls import acompare, agate, arun, compare, gate, run
from evals_server.library.results import Comparison, Result

__version__: str

__all__ = ["Comparison", "EvalsError", "Result", "acompare", "agate", "arun", "compare", "gate", "run"]
