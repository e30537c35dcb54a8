"""Suite files for tests."""

import textwrap

import pytest


@pytest.fixture
def load_suites(tmp_path):
    """`load_suites(yaml_text, NAME="value")` gives a Config, with only those variables set."""
    from evals_server.config.loading import load_config

    def load(text, **environ):
        path = tmp_path / "suites.yaml"
        path.write_text(textwrap.dedent(text).lstrip("\n"))
        return load_config(path, environ)

    return load
