"""A question, and an app's answer to it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Literal

from evals_server.core.text import without_thoughts

if TYPE_CHECKING:
    from evals_api.v1.rows_pb2 import ModelUsage

Source = Literal["shared", "app", "reviewed"]


@dataclass(frozen=True, slots=True)
class Message:
    role: str
    content: str


@dataclass(frozen=True, slots=True)
class ToolCall:
    name: str
    arguments: str = ""
    """JSON text. In an expected call, empty accepts any arguments."""


@dataclass(frozen=True, slots=True)
class SimulatedUser:
    """The person whom the judge's model plays in a conversation."""

    goal: str
    persona: str = ""
    max_turns: int = 10


@dataclass(frozen=True, slots=True)
class Row:
    """A validated question. `input` is always text: of a conversation, its last user message."""

    id: str
    input: str
    expected: tuple[str, ...] = ()
    contexts: tuple[str, ...] = ()
    """Reference passages; for a recorded answer, also the retrieved ones."""
    tags: Mapping[str, str] = field(default_factory=dict)
    messages: tuple[Message, ...] = ()
    """The whole conversation, when the input is one."""
    output: str | None = None
    """A recorded answer."""
    tool_calls: tuple[ToolCall, ...] = ()
    """The calls that came with `output`."""
    guidelines: tuple[str, ...] = ()
    expected_facts: tuple[str, ...] = ()
    expected_tool_calls: tuple[ToolCall, ...] = ()
    min_score: float | None = None
    source: Source = "shared"
    personal: bool = False
    """It came from production, so its text stays out of whatever reaches a code host."""
    assertions: tuple[str, ...] = ()
    """The row's `assert`: the JSON text of each, from `scorers.assertions.read_assertions`."""
    expects_no_tool_calls: bool = False
    """The row says `expected_tool_calls: []`, which differs from saying nothing."""
    output_contexts: tuple[str, ...] | None = None
    """The passages that were retrieved for `output`, where they are kept apart from the reference ones."""
    turns: "tuple[Row, ...]" = ()
    """Messages to send one after another, each with what is expected of its reply. `input` is the last."""
    user: SimulatedUser | None = None
    """Who carries the conversation on after `turns`. `input` is then that user's goal."""

    @property
    def conversation(self) -> tuple[Message, ...]:
        return self.messages or (Message("user", self.input),)

    @property
    def most_calls(self) -> int:
        """The most calls to an app that one answer to this row can take."""
        return max(1, len(self.turns), self.user.max_turns if self.user else 0)

    @property
    def recorded_answer(self) -> "Answer":
        retrieved = self.contexts if self.output_contexts is None else self.output_contexts
        return Answer(self.output or "", retrieved, self.tool_calls)


# It is never changed, but is not frozen, because that would make one several times slower to create.
@dataclass(slots=True)
class Answer:
    """What one call gave. With `error` set, it is a failed call and has no text."""

    text: str = ""
    contexts: tuple[str, ...] = ()
    tool_calls: tuple[ToolCall, ...] = ()
    latency_ms: float | None = None
    error: str = ""
    calls: int = 0
    """Requests sent, retries included."""
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: float | None = None
    cached: bool = False
    """The reply said that it came from a cache, so it may not be this side's own answer."""
    cut: bool = False
    """The model stopped at its limit on tokens."""
    first_token_ms: float | None = None
    transcript: "tuple[Turn, ...]" = ()
    """Each turn that was played, for a row with `turns` or a `user`."""
    interrupted: str = ""
    """Why the conversation could not go on, through no fault of the app. Its scores are then errored."""
    judge_usage: "ModelUsage | None" = None
    """What the judge's model consumed to play the user."""


@dataclass(frozen=True, slots=True)
class Turn:
    """A user's message in a conversation, and the app's answer to it."""

    input: str
    answer: Answer

    @property
    def reply(self) -> str:
        """The answer's text as the user reads it."""
        return without_thoughts(self.answer.text)


def messages_of(earlier: Sequence[Turn], question: str) -> tuple[Message, ...]:
    """Return the `messages` of a row that asks `question` after the earlier turns."""
    said = [(Message("user", turn.input), Message("assistant", turn.reply)) for turn in earlier]
    return (*(message for pair in said for message in pair), Message("user", question)) if said else ()


def with_minimum(rows: Sequence[Row], minimum: float) -> list[Row]:
    """Give `minimum` to the rows that have none, so that `pass_rate` counts every row."""
    return [replace(row, min_score=minimum) if row.min_score is None else row for row in rows]
