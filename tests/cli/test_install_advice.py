"""Advice to install an extra names where this copy came from, never a name on PyPI."""

import json
from importlib import metadata
from types import SimpleNamespace

import pytest

from evals_server.core.errors import install_command

GIT = {"url": "https://github.com/acme/evals", "vcs_info": {"vcs": "git", "commit_id": "4f2a"}}


@pytest.mark.parametrize(
    ("origin", "command"),
    [
        (GIT, "pip install 'evals-server[ragas] @ git+https://github.com/acme/evals@4f2a'"),
        ({"url": "file:///src", "dir_info": {}}, "pip install 'evals-server[ragas] @ file:///src'"),
        ({"url": "file:///src", "dir_info": {"editable": True}}, "pip install -e 'file:///src[ragas]'"),
        ({}, "pip install '.[ragas]', in a clone of this project"),
    ],
)
def test_the_command_installs_this_project(origin, command, monkeypatch):
    installed = SimpleNamespace(read_text=lambda name: json.dumps(origin))
    monkeypatch.setattr(metadata, "distribution", lambda name: installed)

    assert install_command("ragas") == command
