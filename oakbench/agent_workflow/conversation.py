"""What a task and a chat model say to each other."""

from collections.abc import Generator, Mapping, Sequence
from typing import Any, NamedTuple

Message = Mapping[str, Any]
"""A message, or a tool, as OpenAI's Chat Completions API takes it."""


class Request(NamedTuple):
    messages: Sequence[Message]
    """Those that follow the model's last reply."""
    tools: Sequence[Message] = ()


class ToolCall(NamedTuple):
    id: str
    name: str
    arguments: str
    """JSON, unless the model wrote something else."""

    def result(self, text: str) -> Message:
        return {"role": "tool", "tool_call_id": self.id, "content": text}


class Reply(NamedTuple):
    text: str | None = None
    calls: Sequence[ToolCall] = ()
    was_cut: bool = False
    """Whether a limit on its length or its time ended it."""
    reasoning: str | None = None


class Ending(NamedTuple):
    """What is graded."""

    output: str | None
    state: Any = None


Conversation = Generator[Request, Reply, Ending]
"""It must end if it gets only empty replies, as it does once the model is out of time or context."""
