"""An agent of Google's ADK on a scripted model, served over A2A. It looks a price up with a tool."""

import sys

import uvicorn
from google.adk.a2a.utils.agent_to_a2a import to_a2a
from google.adk.agents import Agent
from google.adk.models import BaseLlm, LlmResponse
from google.genai import types

USAGE = types.GenerateContentResponseUsageMetadata(
    prompt_token_count=10, candidates_token_count=2, thoughts_token_count=3, total_token_count=15
)
FOUND = types.GroundingChunk(retrieved_context={"text": "A bike costs 12 euros."})


def price(item: str):
    """Look up a price."""
    return {"price": "12 euros"}


def reply(*parts, **more):
    return LlmResponse(content=types.Content(role="model", parts=list(parts)), usage_metadata=USAGE, **more)


class Scripted(BaseLlm):
    async def generate_content_async(self, request, stream=False):
        questions = [part.text for turn in request.contents if turn.role == "user" for part in turn.parts]
        if questions[-1] == "Crash.":
            raise RuntimeError("the agent broke")
        if questions[-1] == "What did I say first?":
            yield reply(types.Part(text=questions[0]))
        elif questions[-1]:
            yield reply(types.Part.from_function_call(name="price", args={"item": "bike"}))
        else:
            thought, said = types.Part(text="Is it 99?", thought=True), types.Part(text="It costs 12 euros.")
            yield reply(thought, said, grounding_metadata=types.GroundingMetadata(grounding_chunks=[FOUND]))


port = int(sys.argv[1])
agent = Agent(name="shop", model=Scripted(model="scripted"), tools=[price])
uvicorn.run(to_a2a(agent, host="127.0.0.1", port=port), port=port, log_level="warning")
