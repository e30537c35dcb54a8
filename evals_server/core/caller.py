"""Who is calling, and what they may touch."""

from collections.abc import Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Literal, get_args

from evals_server.core.errors import PermissionDenied

Scope = Literal["read", "run", "gate", "platform", "review", "feedback", "traces", "override"]
SCOPES: tuple[Scope, ...] = get_args(Scope)


def matches(instance: str, patterns: tuple[str, ...]) -> bool:
    """Say whether a pattern covers the instance. Only `*` is special, so that SQL can do the same."""
    return any(fnmatchcase(instance, p.replace("[", "[[]").replace("?", "[?]")) for p in patterns)


@dataclass(frozen=True, slots=True)
class Caller:
    name: str
    scopes: frozenset[Scope] = frozenset(SCOPES)
    instances: tuple[str, ...] = ()
    """Patterns of the instances that it may touch. Empty means all."""
    local: bool = False
    """The user of the command line, whose own keys go to whichever address they typed."""
    repositories: tuple[str, ...] = ()
    """Patterns of the repositories that it may name."""

    def require(self, *any_of: Scope) -> None:
        if self.scopes.isdisjoint(any_of):
            wanted = " or ".join(repr(scope) for scope in any_of)
            raise PermissionDenied(f"Token {self.name!r} lacks the scope {wanted}. Use a token that has it.")

    def may_touch(self, instance: str) -> bool:
        return not self.instances or matches(instance, self.instances)

    def require_instance(self, instance: str) -> None:
        if not self.may_touch(instance):
            raise PermissionDenied(
                f"Token {self.name!r} is limited to the instances {', '.join(self.instances)}. "
                "Name one of those, or use another token."
            )

    def require_repository(self, repository: str, instance: str, tied: Mapping[str, tuple[str, ...]]) -> None:
        """Refuse a limited token a repository that is neither its own nor `tied` to the instance it gates.

        The server reads a repository's files and sets its statuses with the operator's GitHub token.
        """
        if not repository or not (self.instances or self.repositories):
            return
        allowed = list(self.repositories)
        if self.instances:
            allowed += [name for key, names in tied.items() if matches(instance, (key,)) for name in names]
        if not matches(repository.lower(), tuple(map(str.lower, allowed))):
            raise PermissionDenied(
                f"Token {self.name!r} may not name the repository {repository}. Tie it to the instance in "
                "`gate.repositories`, or make a token with `evals token create --repository`."
            )


LOCAL = Caller("local", local=True)
