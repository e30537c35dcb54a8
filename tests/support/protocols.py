"""One scripted shop assistant behind each protocol that a target speaks, whole and streamed.

The replies have the shapes that the real servers send, which tests/compat checks. The assistant thinks
"Is it 99?", calls the tool `price`, and says "It costs 12 euros." It knows what it was asked first.
"""

import asyncio
import json
import time
from collections import defaultdict
from uuid import uuid4

from aiohttp import web

THOUGHT, PASSAGE, ARGUMENTS = "Is it 99?", "A bike costs 12 euros.", {"item": "bike"}
RECALL = "What did I say first?"

TARGETS = {
    "openai-chat": {"path": "/v1", "model": "m"},
    "openai-responses": {"path": "/v1", "model": "m"},
    "anthropic": {"path": "/v1", "model": "m"},
    "vercel-ai": {"path": "/api/chat"},
    "langgraph": {"path": "", "assistant": "shop"},
    "a2a": {"path": "/rpc"},
    "ark": {"path": "", "agent": "shop"},
}
STREAMED = {
    **{kind: {"params": {"stream": True}} for kind in ("openai-chat", "openai-responses", "anthropic")},
    **{kind: {"stream": True} for kind in ("langgraph", "a2a", "ark")},
    "vercel-ai": {},
}


class Shop:
    """It answers after `delay` seconds. A stream then sends its second word `gap` seconds after the first."""

    def __init__(self, delay=0.0, gap=0.0, only=None):
        self.delay, self.gap = delay, gap
        self.bodies, self.headers, self.polls = [], [], 0
        self.sessions = defaultdict(list)
        self.queries = {}
        self._routes = {
            kind: route
            for kind, route in {
                "openai-chat": ("/v1/chat/completions", self._chat),
                "openai-responses": ("/v1/responses", self._responses),
                "anthropic": ("/v1/messages", self._anthropic),
                "vercel-ai": ("/api/chat", self._vercel),
                "langgraph": ("/threads/", self._langgraph),
                "a2a": ("/rpc", self._a2a),
                "ark": (("/v1/queries", "/v1/broker/chunks"), self._ark),
            }.items()
            if only in (None, kind)
        }

    async def handle(self, request):
        for start, handler in self._routes.values():
            if request.path.startswith(start) and (request.method == "POST" or handler == self._ark):
                body = await request.json() if request.method == "POST" else None
                if body is not None:
                    self.bodies.append(body)
                    self.headers.append(request.headers)
                try:
                    return await handler(request, body)
                except (KeyError, TypeError) as missing:
                    return web.json_response({"error": f"missing {missing}"}, status=400)
        return web.json_response({"detail": "Not Found"}, status=404)

    def words(self, questions):
        return [questions[0]] if questions[-1] == RECALL else ["It costs ", "12 euros."]

    async def _words(self, questions):
        await asyncio.sleep(self.delay)
        return self.words(questions)

    async def _stream(self, request, events, *, named=False):
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        text = ""
        for event in events:
            name, event = event if isinstance(event, tuple) else (named and event["type"], event)
            data = event if isinstance(event, str) else json.dumps(event)
            text += (f"event: {name}\n" if name else "") + f"data: {data}\n\n"
            if self.gap and '"It costs "' in data:
                await response.write(text.encode())
                await asyncio.sleep(self.gap)
                text = ""
        await response.write_eof(text.encode())
        return response

    async def _chat(self, request, body):
        words = await self._words(_asked(body["messages"]))
        call = {"index": 0, "id": "c", "function": {"name": "price", "arguments": json.dumps(ARGUMENTS)}}
        opening = {"role": "assistant", "reasoning_content": THOUGHT, "tool_calls": [call]}
        usage = {"prompt_tokens": 20, "completion_tokens": 4, "total_tokens": 30}
        if not body.get("stream"):
            choice = {"message": opening | {"content": "".join(words)}, "finish_reason": "stop"}
            return web.json_response({"choices": [choice], "usage": usage})
        deltas = [opening, *({"content": word} for word in words)]
        chunks = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
        if body.get("stream_options", {}).get("include_usage"):
            chunks.append({"choices": [], "usage": usage})
        return await self._stream(request, [*chunks, "[DONE]"])

    async def _responses(self, request, body):
        words = await self._words(_asked(body["input"]))
        part = {"type": "output_text", "text": "".join(words), "annotations": []}
        message = {
            "type": "message",
            "id": "m",
            "role": "assistant",
            "status": "completed",
            "content": [part],
        }
        search = {"type": "file_search_call", "id": "s", "queries": ["bike"], "status": "completed"}
        items = [
            {"type": "reasoning", "id": "r", "summary": [{"type": "summary_text", "text": THOUGHT}]},
            search | {"results": [{"file_id": "f", "text": PASSAGE}]},
            {"type": "function_call", "call_id": "c", "name": "price", "arguments": json.dumps(ARGUMENTS)},
        ]
        usage = {
            **{"input_tokens": 20, "output_tokens": 10, "total_tokens": 30},
            "input_tokens_details": {"cached_tokens": 5, "cache_write_tokens": 0},
            "output_tokens_details": {"reasoning_tokens": 6},
        }
        begun = {
            **{"id": "resp", "object": "response", "created_at": 1, "model": body["model"], "error": None},
            **{"parallel_tool_calls": True, "tool_choice": "auto", "tools": []},
            **{"status": "in_progress", "output": []},
        }
        done = begun | {"status": "completed", "output": [*items, message], "usage": usage}
        if not body.get("stream"):
            return web.json_response(done)
        at = {"item_id": "m", "output_index": 3, "content_index": 0}
        events = [
            {"type": "response.created", "response": begun},
            *(
                {"type": "response.output_item.added", "output_index": place, "item": item}
                for place, item in enumerate([*items, message | {"content": []}])
            ),
            {"type": "response.content_part.added", **at, "part": part | {"text": ""}},
            *({"type": "response.output_text.delta", **at, "delta": word, "logprobs": []} for word in words),
            {"type": "response.completed", "response": done},
        ]
        numbered = [event | {"sequence_number": number} for number, event in enumerate(events)]
        return await self._stream(request, numbered, named=True)

    async def _anthropic(self, request, body):
        if "anthropic-version" not in request.headers or "max_tokens" not in body:
            raise KeyError("anthropic-version or max_tokens")
        words = await self._words(_asked(body["messages"]))
        citation = {"type": "char_location", "cited_text": PASSAGE, "document_index": 0}
        citation |= {"start_char_index": 0, "end_char_index": len(PASSAGE)}
        thinking = {"type": "thinking", "thinking": THOUGHT, "signature": "s"}
        text = {"type": "text", "text": "".join(words), "citations": [citation]}
        call = {"type": "tool_use", "id": "c", "name": "price", "input": ARGUMENTS}
        usage = {"input_tokens": 12, "cache_read_input_tokens": 5, "cache_creation_input_tokens": 3}
        message = {"id": "msg", "type": "message", "role": "assistant", "model": body["model"]}
        if not body.get("stream"):
            whole = {"content": [thinking, text, call], "stop_reason": "tool_use"}
            return web.json_response(message | whole | {"usage": usage | {"output_tokens": 10}})
        arguments = json.dumps(ARGUMENTS)
        said = [{"type": "text_delta", "text": word} for word in words]
        blocks = [
            (thinking | {"thinking": ""}, [{"type": "thinking_delta", "thinking": THOUGHT}]),
            ({"type": "text", "text": ""}, [{"type": "citations_delta", "citation": citation}, *said]),
            (
                call | {"input": {}},
                [
                    {"type": "input_json_delta", "partial_json": half}
                    for half in (arguments[:5], arguments[5:])
                ],
            ),
        ]
        begun = message | {"content": [], "usage": usage | {"output_tokens": 1}}
        events = [{"type": "message_start", "message": begun}, {"type": "ping"}]
        for index, (block, deltas) in enumerate(blocks):
            events.append({"type": "content_block_start", "index": index, "content_block": block})
            events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
            events.append({"type": "content_block_stop", "index": index})
        ending = {
            "type": "message_delta",
            "delta": {"stop_reason": "tool_use"},
            "usage": {"output_tokens": 10},
        }
        return await self._stream(request, [*events, ending, {"type": "message_stop"}], named=True)

    async def _vercel(self, request, body):
        questions = [turn["parts"][0]["text"] for turn in body["messages"] if turn["role"] == "user"]
        usage = {"inputTokens": 20, "outputTokens": 10, "totalTokens": 30}
        events = [
            {"type": "start"},
            {"type": "tool-input-available", "toolCallId": "c", "toolName": "price", "input": ARGUMENTS},
            {"type": "tool-output-available", "toolCallId": "c", "output": PASSAGE},
            {"type": "reasoning-delta", "id": "r", "delta": THOUGHT},
            *({"type": "text-delta", "id": "t", "delta": word} for word in await self._words(questions)),
            {"type": "finish", "finishReason": "stop", "messageMetadata": {"totalUsage": usage}},
        ]
        return await self._stream(request, [*events, "[DONE]"])

    async def _langgraph(self, request, body):
        thread = self.sessions[request.path.split("/")[2]]
        for turn in body["input"]["messages"]:
            thread.append({"type": {"user": "human"}.get(turn["role"], "ai"), "content": turn["content"]})
        words = await self._words([message["content"] for message in thread if message["type"] == "human"])
        usage = {"usage_metadata": {"input_tokens": 10, "output_tokens": 5, "total_tokens": 15}}
        content = [{"type": "thinking", "thinking": THOUGHT}, {"type": "text", "text": "".join(words)}]
        name = str(uuid4())
        thread += [
            {"type": "ai", "content": "", "tool_calls": [{"name": "price", "args": ARGUMENTS}], **usage},
            {"type": "tool", "content": "12", "artifact": [{"page_content": PASSAGE, "type": "Document"}]},
            {"type": "ai", "id": name, "content": content, "tool_calls": [], **usage},
        ]
        if request.path.endswith("/wait"):
            return web.json_response({"messages": thread})
        chunks = [
            ("messages", [{"type": "AIMessageChunk", "id": name, "content": word}, {}]) for word in words
        ]
        start = [("metadata", {"run_id": "r"}), ("values", {"messages": thread[:-3]})]
        return await self._stream(request, [*start, *chunks, ("values", {"messages": thread})])

    async def _a2a(self, request, body):
        if request.headers.get("A2A-Version") != "1.0":
            return web.json_response({"jsonrpc": "2.0", "id": 1, "error": {"code": -32601, "message": "No."}})
        message = body["params"]["message"]
        context = message.get("contextId") or str(uuid4())
        self.sessions[context].append(message["parts"][0]["text"])
        words = await self._words(self.sessions[context])
        working = {"role": "ROLE_AGENT", "parts": [{"text": THOUGHT}]}
        task, ids = {"id": "t", "contextId": context}, {"taskId": "t", "contextId": context}
        metadata = {
            "adk_usage_metadata": {"promptTokenCount": 20.0, "totalTokenCount": 30.0},
            "adk_grounding_metadata": {"groundingChunks": [{"retrievedContext": {"text": PASSAGE}}]},
        }
        completed = {"status": {"state": "TASK_STATE_COMPLETED"}, "metadata": metadata}
        if body["method"] == "SendMessage":
            made = [{"artifactId": "a", "parts": [{"text": word} for word in words]}]
            whole = task | completed | {"artifacts": made, "history": [message, working]}
            return web.json_response({"jsonrpc": "2.0", "id": 1, "result": {"task": whole}})
        artifacts = [{"artifactId": "a", "parts": [{"text": word}]} for word in words]
        results = [
            {"task": task | {"status": {"state": "TASK_STATE_SUBMITTED"}, "history": [message]}},
            {"statusUpdate": ids | {"status": {"state": "TASK_STATE_WORKING", "message": working}}},
            *(
                {"artifactUpdate": ids | {"artifact": made, "append": at > 0}}
                for at, made in enumerate(artifacts)
            ),
            {"statusUpdate": ids | completed},
        ]
        return await self._stream(request, [{"jsonrpc": "2.0", "id": 1, "result": each} for each in results])

    async def _ark(self, request, body):
        if body:
            heard = self.sessions[body["conversationId"]]
            heard.append(body["input"])
            self.queries[body["name"]] = body, self.words(heard), time.monotonic() + self.delay
            return web.json_response(body | {"namespace": "default", "status": None})
        if request.path == "/v1/broker/chunks":
            return await self._ark_chunks(request)
        self.polls += 1
        query, words, ready_at = self.queries[request.path.rpartition("/")[2]]
        text = "".join(words)
        if time.monotonic() < ready_at:
            return web.json_response(query | {"status": {"phase": "running"}})
        call = {
            "id": "c",
            "type": "function",
            "function": {"name": "price", "arguments": json.dumps(ARGUMENTS)},
        }
        raw = [
            {"role": "assistant", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "c", "content": PASSAGE},
            {"role": "assistant", "content": text},
        ]
        status = {
            "phase": "done",
            "conversationId": query["conversationId"],
            "response": {"content": text, "raw": json.dumps(raw), "target": query["target"], "phase": "done"},
            "tokenUsage": {"promptTokens": 20, "completionTokens": 10, "totalTokens": 30},
        }
        return web.json_response(query | {"status": status})

    async def _ark_chunks(self, request):
        query, words, ready_at = self.queries[request.query["query-id"]]
        if query["metadata"]["annotations"]["ark.mckinsey.com/streaming-enabled"] != "true":
            raise KeyError("the annotation that enables streaming")
        await asyncio.sleep(ready_at - time.monotonic())
        chunks = [{"choices": [{"delta": {"content": word}}], "ark": {"agent": "shop"}} for word in words]
        return await self._stream(request, [*chunks, "[DONE]"])


def _asked(messages):
    return [message["content"] for message in messages if message["role"] == "user"]
