"""The quick tests, on the oldest version of each dependency that pyproject.toml allows."""

import subprocess
import tomllib

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.compat.environments import UV, python_with
from tests.support.programs import REPOSITORY

pytestmark = [pytest.mark.compat, pytest.mark.timeout(1800)]

SETTINGS = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())
RUNTIME = SETTINGS["project"]["dependencies"]
EXTRAS = [each for extra in SETTINGS["project"]["optional-dependencies"].values() for each in extra]


def name_of(requirement):
    return canonicalize_name(Requirement(requirement).name)


def lowest(requirements):
    """Return the oldest versions of these that can be installed together, by name."""
    command = [UV, "pip", "compile", "-", "--quiet", "--no-annotate", "--no-header"]
    command += ["--resolution=lowest-direct", "--only-binary=:all:"]
    pins = subprocess.check_output(command, input="\n".join(requirements), text=True).split()
    return {
        name_of(pin): pin.partition("==")[2] for pin in pins if name_of(pin) in map(name_of, requirements)
    }


def test_each_floor_can_really_be_installed():
    """A floor that another dependency overrules would never be tested."""
    found = lowest(RUNTIME + EXTRAS) | lowest(RUNTIME)

    for requirement in RUNTIME + EXTRAS:
        [floor] = (each.version for each in Requirement(requirement).specifier if each.operator == ">=")
        assert f"{found[name_of(requirement)]}.".startswith(f"{floor}."), requirement


@pytest.mark.parametrize(
    ("requirements", "tests"),
    [
        pytest.param(RUNTIME, ["-m", "not slow"], id="the-quick-tests"),
        pytest.param(
            RUNTIME + EXTRAS, ["tests/scorers/test_ragas.py", "tests/cli/test_demo.py"], id="extras"
        ),
    ],
)
def test_tests_pass(requirements, tests):
    pins = [f"{name}=={version}" for name, version in lowest(requirements).items()]
    python = python_with(*pins, *SETTINGS["dependency-groups"]["dev"], f"--editable={REPOSITORY}")

    command = [python, "-m", "pytest", "-q", "-n", "auto", "--tb=short", *tests]
    done = subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True)

    assert done.returncode == 0, done.stdout[-20_000:] + done.stderr[-2000:]
