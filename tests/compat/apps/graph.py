"""A LangGraph agent on a scripted model. It looks a price up with a tool, unless it remembers it."""

import json

from langchain_core.documents import Document
from langchain_core.language_models import BaseChatModel
from langchain_core.language_models.chat_models import generate_from_stream
from langchain_core.messages import AIMessageChunk
from langchain_core.outputs import ChatGenerationChunk
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import interrupt

USAGE = {"input_tokens": 10, "output_tokens": 5, "total_tokens": 15}


@tool(response_format="content_and_artifact")
def price(item: str):
    """Look up a price."""
    return "12 euros", [Document("A bike costs 12 euros.")]


class Scripted(BaseChatModel):
    has_tool: bool
    _llm_type = "scripted"

    def _generate(self, messages, **_):
        return generate_from_stream(self._stream(messages))

    def _stream(self, messages, **_):
        for chunk in self._chunks(messages):
            yield ChatGenerationChunk(message=chunk)

    def _chunks(self, messages):
        questions = [message.text for message in messages if message.type == "human"]
        known = any("12 euros" in message.text for message in messages)
        if questions[-1] == "Crash.":
            raise RuntimeError("the graph broke")
        if questions[-1] == "What did I say first?":
            words = [questions[0]]
        elif known:
            words = ["It costs ", "12 euros."]
        elif self.has_tool:
            call = {"name": "price", "args": json.dumps({"item": "bike"}), "id": f"call-{len(messages)}"}
            yield AIMessageChunk("", tool_call_chunks=[call], usage_metadata=USAGE)
            return
        else:
            words = ["I do not know."]
        yield AIMessageChunk(
            [{"type": "thinking", "thinking": "Is it 99?", "index": 0}], usage_metadata=USAGE
        )
        for word in words:
            yield AIMessageChunk([{"type": "text", "text": word, "index": 1}])


def build(has_tool):
    model = Scripted(has_tool=has_tool)
    graph = StateGraph(MessagesState)
    graph.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
    graph.add_node("tools", ToolNode([price]))
    graph.add_edge(START, "model")
    graph.add_conditional_edges("model", tools_condition)
    graph.add_edge("tools", "model")
    return graph.compile()


def book(state):
    return {"messages": [("ai", f"Booked for {interrupt('Which day?')}")]}


booking = StateGraph(MessagesState).add_node(book).add_edge(START, "book").compile()
shop, forgetful = build(has_tool=True), build(has_tool=False)
