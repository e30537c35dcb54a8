"""Picks values out of a reply by JSONPath. Plain paths are walked here, to spare the library's import."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

from evals_server.http.failures import CallFailed

Finder = Callable[[object], list[Any]]

_STEP = r"\.([^\W\d][\w-]*)|\[(0|-?[1-9][0-9]{0,8})\]|\[\*\]|\[\?@\.([^\W\d]\w*) ?== ?'([\w .-]*)'\]"
_Step = str | int | tuple[str, str] | None


def compile_path(path: str) -> Finder:
    """Return a function that lists the path's matches in a document. Raises ValueError for a bad path."""
    if not path.startswith("$"):
        raise ValueError(f"a JSONPath starts with $. Did you mean '$.{path.lstrip('.') or 'answer'}'?")
    if re.fullmatch(rf"\$(?:{_STEP})*", path):
        steps: list[_Step] = [
            (key, wanted) if key else name or (int(index) if index else None)
            for name, index, key, wanted in re.findall(_STEP, path)
        ]
        if all(isinstance(step, str) for step in steps):
            return partial(_descend, steps)
        return partial(_walk, steps)
    return library_path(path)


def find_items(find: Finder | None, documents: list[object]) -> list[Any]:
    """Return the matches in all documents as one flat list, whether the path names a list or its items."""
    if find is None:
        return []
    items: list[Any] = []
    for document in documents:
        for match in find(document):
            items += match if isinstance(match, list) else (match,)
    return [item for item in items if item is not None] if None in items else items


def _descend(names: list[_Step], found: object) -> list[Any]:
    """Follow a path that has only names, as most have."""
    for name in names:
        if not isinstance(found, dict) or name not in found:
            return []
        found = found[name]
    return [found]


def _walk(steps: list[_Step], document: object) -> list[Any]:
    """Follow the steps: a name, an index, None for every child, or a key and a text to filter children by."""
    found = [document]
    for step in steps:
        parents, found = found, []
        for parent in parents:
            if isinstance(step, tuple):
                children = (
                    parent.values()
                    if isinstance(parent, dict)
                    else parent
                    if isinstance(parent, list)
                    else ()
                )
                found += [
                    child for child in children if isinstance(child, dict) and child.get(step[0]) == step[1]
                ]
            elif isinstance(parent, dict):
                if step is None:
                    found.extend(parent.values())
                elif step in parent:
                    found.append(parent[step])
            elif isinstance(parent, list):
                if step is None:
                    found.extend(parent)
                elif isinstance(step, int) and -len(parent) <= step < len(parent):
                    found.append(parent[step])
    return found


def library_path(path: str) -> Finder:
    import jsonpath

    try:
        compiled = jsonpath.compile(path, strict=True)
    except (jsonpath.JSONPathError, ValueError, OverflowError, RecursionError) as error:
        reason = error.args[0] if error.args else "it cannot be read"
        raise ValueError(f"{path!r} is not a JSONPath: {reason}. An example: $.sources[*].text") from None

    def find(document: object) -> list[Any]:
        try:
            # The library would parse a bare string as JSON once more.
            return compiled.findall(document) if isinstance(document, dict | list) else []
        except jsonpath.JSONPathError as error:
            raise CallFailed(f"{path} cannot be applied to the reply: {error.args[0]}") from None

    return find
