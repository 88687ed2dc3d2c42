"""A stored response with its conversation, as JSON, whose size is known."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from pydantic_core import from_json, to_json

from engines.prompts.conversation import Image, Message, Part, ToolCall
from server.http.wire import Json


@dataclass(frozen=True)
class Record:
    reply: bytes
    turns: bytes
    sources: Sequence[str]
    """Of its images. They stay out of the JSON, so that later responses can share them."""

    @classmethod
    def of(cls, response: Json, messages: Sequence[Message], image_bytes: int) -> Self:
        """The newest images keep their data, up to `image_bytes`."""
        sources, numbers = list[str](), dict[int, int]()
        for image in reversed([image for message in messages for image in message.images]):
            if image.source and len(image.source) <= image_bytes:
                image_bytes -= len(image.source)
                numbers[id(image)] = len(sources)
                sources.append(image.source)

        def stored(part: Part) -> str | Json:
            return part if isinstance(part, str) else vars(part) | {"source": numbers.get(id(part))}

        turns = [vars(m) | {"content": list(map(stored, m.parts))} for m in messages]
        return cls(to_json(response), to_json(turns), sources)

    def response(self) -> Json:
        return dict(from_json(self.reply))

    def messages(self) -> list[Message]:
        """Slow for a long conversation, so run it off the event loop."""
        return [
            replace(
                Message(**turn),
                content=list(map(self._restored, turn["content"])),
                calls=[ToolCall(**call) for call in turn["calls"]],
            )
            for turn in from_json(self.turns)
        ]

    def _restored(self, part: str | Json) -> Part:
        if isinstance(part, str):
            return part
        source = None if part["source"] is None else self.sources[part["source"]]
        return replace(Image(**part), field="previous_response_id", source=source)
