"""Where a stream has got to, and how to take it up again without a gap or a repeat."""

import copy
import random
import time
import uuid
from typing import Any

from evals_api.errors import EvalsApiError
from evals_api.methods import METHODS, Method
from evals_api.v1.events_pb2 import Event

_WATCHES = {"evaluation": "Gate.WatchEvaluation", "run": "Runs.WatchRun"}
# The codes under which gRPC itself, or a proxy, reports a broken connection.
_BROKEN = ("UNAVAILABLE", "CANCELLED", "INTERNAL", "UNKNOWN")
# A wrong address should be reported at once, not after all the patience.
_FIRST_CONTACT_SECONDS = 1.0


class Cursor:
    def __init__(self, method: Method, request: Any, patience: float) -> None:
        self.method = method
        self.request: Any = copy.deepcopy(request)
        self._patience = patience
        self._heard = False
        self._resumes = hasattr(request, "request_id") or hasattr(request, "after_sequence")
        """False for work that the server does not store, which would start again from the beginning."""
        self._lost_at: float | None = None
        if hasattr(request, "request_id") and not request.request_id:
            # A start whose reply is lost is sent again, and must not start the work twice.
            self.request.request_id = str(uuid.uuid4())

    def advance(self, event: Event) -> None:
        self._heard, self._lost_at = True, None
        if not event.sequence or not self._resumes:
            return
        if event.sequence == 1:
            kind = event.started.WhichOneof("subject")
            assert kind is not None
            self.method = METHODS[_WATCHES[kind]]
            self.request = self.method.request()
            self.request.id = getattr(event.started, kind).id
        self.request.after_sequence = event.sequence

    def pause_after(self, error: EvalsApiError) -> float:
        """The seconds to wait before asking again. Raises `error` if asking again will not help."""
        now = time.monotonic()
        if self._lost_at is None:
            self._lost_at = now
        waited = now - self._lost_at
        patience = self._patience if self._heard else min(self._patience, _FIRST_CONTACT_SECONDS)
        if waited >= patience or not self._may_pass(error) or (self._heard and not self._resumes):
            raise error from None
        return min(0.05 + waited / 2, 2.0) * random.uniform(0.5, 1.0)

    def _may_pass(self, error: EvalsApiError) -> bool:
        if error.reason:
            # A replica that inherits another's watchers can be full for a moment.
            return error.code == "UNAVAILABLE" or (error.code == "RESOURCE_EXHAUSTED" and self._heard)
        return error.code in _BROKEN
