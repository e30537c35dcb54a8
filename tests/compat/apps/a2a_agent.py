"""An agent on the A2A SDK's server, in the SDK's 1.x or 0.3 releases. Usage: a2a_agent.py PORT"""

import sys
from collections import defaultdict
from importlib.metadata import version

import uvicorn
from a2a import types
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater

PORT = int(sys.argv[1])
URL = f"http://127.0.0.1:{PORT}/rpc"
OLD = version("a2a-sdk").startswith("0.")
if OLD:
    from a2a.utils import new_task
else:
    from a2a.helpers import new_task_from_user_message as new_task


def parts(text):
    return [types.Part(root=types.TextPart(text=text)) if OLD else types.Part(text=text)]


class Shop(AgentExecutor):
    def __init__(self):
        self.heard = defaultdict(list)

    async def execute(self, context, event_queue):
        task = context.current_task or new_task(context.message)
        if not context.current_task:
            await event_queue.enqueue_event(task)
        updater = TaskUpdater(event_queue, task.id, task.context_id)
        heard = self.heard[task.context_id]
        heard.append(question := context.get_user_input())
        await updater.start_work(updater.new_agent_message(parts("Is it 99?")))
        if question == "Crash.":
            return await updater.failed(updater.new_agent_message(parts("the agent broke")))
        if question == "Book one.":
            return await updater.requires_input(updater.new_agent_message(parts("For which day?")))
        if context.current_task:
            words = ["Booked for ", question]
        else:
            words = [heard[0]] if question == "What did I say first?" else ["It costs ", "12 euros."]
        for place, word in enumerate(words):
            await updater.add_artifact(parts(word), artifact_id="answer", append=place > 0)
        return await updater.complete()

    async def cancel(self, context, event_queue):
        raise NotImplementedError


about = {
    "name": "Shop",
    "description": "Hires out bikes.",
    "version": "1",
    "capabilities": types.AgentCapabilities(streaming=True),
    "default_input_modes": ["text/plain"],
    "default_output_modes": ["text/plain"],
    "skills": [],
}
if OLD:
    from a2a.server.apps import A2AStarletteApplication

    handler = DefaultRequestHandler(Shop(), InMemoryTaskStore())
    app = A2AStarletteApplication(types.AgentCard(url=URL, **about), handler).build(rpc_url="/rpc")
else:
    from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
    from starlette.applications import Starlette

    interface = types.AgentInterface(url=URL, protocol_binding="JSONRPC", protocol_version="1.0")
    card = types.AgentCard(supported_interfaces=[interface], **about)
    handler = DefaultRequestHandler(Shop(), InMemoryTaskStore(), card)
    app = Starlette(routes=[*create_agent_card_routes(card), *create_jsonrpc_routes(handler, "/rpc")])
uvicorn.run(app, host="127.0.0.1", port=PORT, log_level="warning")
