"""The usual conversations of a task with a chat model: one question, or calls of its simulator."""

import json
import shlex

from oakbench.agent_workflow.conversation import Conversation, Ending, Message, Request, ToolCall
from oakbench.benchmarks.environment import Simulator
from oakbench.benchmarks.task import Task

_MOST_STEPS = 100
_SIMULATOR_TOOL = {
    "type": "function",
    "function": {
        "name": "sim",
        "description": "Runs the command `sim`, and returns what it prints.",
        "parameters": {
            "type": "object",
            "properties": {
                "words": {"type": "string", "description": "What follows `sim` on the command line."}
            },
            "required": ["words"],
        },
    },
}


def usual_conversation(task: Task) -> Conversation:
    messages: list[Message] = [{"role": "user", "content": task.question}]
    if not (task.env and task.env.simulator):
        return Ending((yield Request(messages)).text)
    simulator = task.env.simulator()
    for _ in range(_MOST_STEPS):
        reply = yield Request(messages, [_SIMULATOR_TOOL])
        if not (messages := [call.result(_simulated(simulator, call)) for call in reply.calls]):
            break
    return Ending(reply.text, json.loads(json.dumps(simulator.state())))


def _simulated(simulator: Simulator, call: ToolCall) -> str:
    try:
        text = json.loads(call.arguments)["words"] if call.name == "sim" else None
    except (ValueError, KeyError, TypeError, RecursionError):
        text = None
    if not isinstance(text, str):
        return 'The only tool is sim, whose arguments are {"words": "..."}.'
    try:
        return str(simulator.answer(shlex.split(text)))
    except ValueError as error:
        return str(error)
