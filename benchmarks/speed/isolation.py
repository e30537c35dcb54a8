"""Moves the benchmark into a network namespace that has only loopback.

promptfoo's opt-out does not silence all of its calls home. The stub has to share its namespace, so everyone
runs there, which also keeps the conditions equal.
"""

import os
import shutil
import subprocess
import sys

_MARKER = "EVALS_BENCHMARK_ISOLATED"
ENTER = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


def isolate() -> bool:
    """Starts this program again in a new namespace, where this returns True. False if none can be made."""
    if os.environ.get(_MARKER):
        return True
    if shutil.which("unshare") and not subprocess.run([*ENTER, "true"], capture_output=True).returncode:
        os.execvpe("unshare", [*ENTER, sys.executable, *sys.orig_argv[1:]], {**os.environ, _MARKER: "1"})
    return False
