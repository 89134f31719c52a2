"""Making a conversation's file from the history that an Orchestrator has kept of another."""

from pydantic import ValidationError

from jr2_harness.protocol import briefing
from jr2_harness.serving import ErrorReply

from .conversation import Added, Compacted, Entry, Listed, Withdrawn, after_compaction, after_withdrawal, entry_adapter
from .providers.messages import AssistantMessage, Message, ToolMessage


def inherited_file(history: bytes) -> str:
    """It has the messages as the model would next have seen them, and no Submission."""
    messages: list[Message] = []
    entries: list[Entry] = []
    for line in history.splitlines():
        try:
            entry = entry_adapter().validate_json(line)
        except ValidationError:
            raise ErrorReply(400, "the conversation's history is malformed") from None
        match entry:
            case Added():
                messages.append(entry.message)
            case Compacted():
                messages = after_compaction(messages, entry)
            case Withdrawn():
                messages = after_withdrawal(messages, entry)
            case Listed():
                entries.append(entry)
    entries += [Added(message=message) for message in _paired(messages)]
    return "".join(f"{entry.model_dump_json()}\n" for entry in entries)


def _paired(messages: list[Message]) -> list[Message]:
    """A history may stop, or have a gap, between a call and its result. Providers refuse one without the other."""
    paired: list[Message] = []
    open_calls: list[str] = []
    for message in (*messages, None):
        if isinstance(message, ToolMessage):
            if message.call_id in open_calls:
                open_calls.remove(message.call_id)
                paired.append(message)
            continue
        paired += [ToolMessage(call_id=id, text=briefing.INTERRUPTED, error=True) for id in open_calls]
        open_calls = [call.id for call in message.calls] if isinstance(message, AssistantMessage) else []
        paired += [message] if message else []
    return paired
