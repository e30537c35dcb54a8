"""The wire formats that targets and judges share."""

from evals_server.models.anthropic import MESSAGES_API
from evals_server.models.openai import CHAT_API, RESPONSES_API

CHAT_APIS = {"openai-chat": CHAT_API, "openai-responses": RESPONSES_API, "anthropic": MESSAGES_API}
"""Each format by the `type` that a target or a judge gives for it."""
