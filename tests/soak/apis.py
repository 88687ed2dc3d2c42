"""How each route that writes text is asked, and how its replies and streams are read."""

import json
from dataclasses import dataclass

from tests.pdfs import in_base64
from tests.soak.client import expect


@dataclass
class Question:
    text: str
    model: str = "chat"
    max_tokens: int = 5
    seed: int = 1
    schema: dict | None = None
    stop: list | None = None
    image: bytes | None = None
    pdf: bytes | None = None


def _data_url(content, media_type):
    return f"data:{media_type};base64,{in_base64(content)}"


def _user(content, **more):
    return [{"role": "user", "content": content, **more}]


@dataclass
class Api:
    """A subclass has `fields`, and `plain` and `streamed`, which give a reply's text."""

    path: str

    def __str__(self):
        return self.path

    def body(self, question, *, stream, **more):
        fields = {"model": question.model, "stream": stream} | self.fields(question) | more
        return {name: value for name, value in fields.items() if value is not None}

    def text(self, case, question, **more):
        reply = case.ask("POST", self.path, self.body(question, stream=case.stream, **more))
        return self.streamed(reply) if case.stream else self.plain(reply.json())


class Completions(Api):
    def fields(self, q):
        schema = q.schema and {"type": "json_schema", "json_schema": {"schema": q.schema}}
        sampling = {"max_tokens": q.max_tokens, "seed": q.seed, "stop": q.stop}
        return self.prompt(q) | sampling | {"response_format": schema}

    def prompt(self, q):
        return {"prompt": q.text}

    def piece(self, choice):
        return choice["text"]

    def plain(self, body):
        return "|".join(map(self.piece, body["choices"]))

    def streamed(self, reply):
        parts = [own for event in reply.events(has_done=True) for own in event["choices"]]
        texts = []
        for index in sorted({part["index"] for part in parts}):
            own = [part for part in parts if part["index"] == index]
            expect([n for n, part in enumerate(own, 1) if part["finish_reason"]], [len(own)])
            texts.append("".join(map(self.piece, own)))
        return "|".join(texts)


class Chat(Completions):
    def prompt(self, q):
        parts = [{"type": "text", "text": q.text}]
        if q.image:
            parts += [{"type": "image_url", "image_url": {"url": _data_url(q.image, "image/png")}}]
        if q.pdf:
            parts += [{"type": "file", "file": {"file_data": _data_url(q.pdf, "application/pdf")}}]
        return {"messages": _user(parts)}

    def piece(self, choice):
        message = choice.get("message") or choice["delta"]
        calls = [call["function"] for call in message.get("tool_calls") or ()]
        called = "".join(own.get("name", "") + own.get("arguments", "") for own in calls)
        return (message.get("content") or "") + called


class Responses(Api):
    def fields(self, q):
        parts = [{"type": "input_text", "text": q.text}]
        if q.image:
            parts += [{"type": "input_image", "image_url": _data_url(q.image, "image/png")}]
        if q.pdf:
            parts += [{"type": "input_file", "file_data": _data_url(q.pdf, "application/pdf")}]
        text = q.schema and {"format": {"type": "json_schema", "name": "n", "schema": q.schema}}
        sampling = {"max_output_tokens": q.max_tokens, "seed": q.seed, "stop": q.stop}
        return {"input": _user(parts), "text": text} | sampling

    def plain(self, body):
        return "".join(
            item["name"] + item["arguments"]
            if item["type"] == "function_call"
            else "".join(part["text"] for part in item["content"])
            for item in body["output"]
        )

    def streamed(self, reply):
        events = reply.events()
        expect([event["sequence_number"] for event in events], [*range(len(events))])
        expect(events[-1]["type"] in ("response.completed", "response.incomplete"), True)
        added = [e["item"] for e in events if e["type"] == "response.output_item.added"]
        text = "".join(
            [own.get("name", "") for own in added] + [e.get("delta", "") for e in events]
        )
        expect(text, self.plain(events[-1]["response"]))
        return text


class Messages(Api):
    def fields(self, q):
        def block(kind, content, media_type):
            source = {"type": "base64", "media_type": media_type, "data": in_base64(content)}
            return {"type": kind, "source": source}

        blocks = [{"type": "text", "text": q.text}]
        blocks += [block("image", q.image, "image/png")] if q.image else []
        blocks += [block("document", q.pdf, "application/pdf")] if q.pdf else []
        output = q.schema and {"format": {"type": "json_schema", "schema": q.schema}}
        # This API has no seed.
        sampling = {"max_tokens": q.max_tokens, "temperature": 0, "stop_sequences": q.stop}
        return {"messages": _user(blocks), "output_config": output} | sampling

    def plain(self, body):
        return "".join(b.get("text") or _call(b["name"], b["input"]) for b in body["content"])

    def streamed(self, reply):
        events = [event for event in reply.events() if event["type"] != "ping"]
        frame = [event["type"] for event in (events[0], *events[-2:])]
        expect(frame, ["message_start", "message_delta", "message_stop"])
        pieces = [event.get("content_block") or event.get("delta", {}) for event in events]
        return "".join(p.get(key, "") for p in pieces for key in ("name", "text", "partial_json"))


class InPieces(Api):
    """Its stream is of plain replies, and the field that `last` names marks the final one."""

    def streamed(self, reply):
        pieces = reply.events()
        expect([n for n, piece in enumerate(pieces, 1) if piece[self.last]], [len(pieces)])
        return "".join(map(self.plain, pieces))


class OllamaGenerate(InPieces):
    last = "done"

    def fields(self, q):
        options = {"num_predict": q.max_tokens, "seed": q.seed, "stop": q.stop}
        attached = {"images": q.image, "files": q.pdf}
        attached = {name: [in_base64(own)] for name, own in attached.items() if own}
        return self.prompt(q.text, attached) | {"options": options, "format": q.schema}

    def prompt(self, text, attached):
        return {"prompt": text} | attached

    def plain(self, body):
        return body["response"]


class OllamaChat(OllamaGenerate):
    def prompt(self, text, attached):
        return {"messages": _user(text, **attached)}

    def plain(self, body):
        return body["message"]["content"]


class Llama(InPieces):
    last = "stop"

    def fields(self, q):
        gap = {"input_prefix": q.text, "input_suffix": " and so on."}
        sampling = {"n_predict": q.max_tokens, "seed": q.seed, "stop": q.stop}
        prompt = gap if self.path == "/infill" else {"prompt": q.text}
        return prompt | sampling | {"json_schema": q.schema}

    def plain(self, body):
        return body["content"]


def _call(name, arguments):
    return name + json.dumps(arguments)


CHAT, COMPLETIONS = Chat("/v1/chat/completions"), Completions("/v1/completions")
RESPONSES, MESSAGES = Responses("/v1/responses"), Messages("/v1/messages")
OLLAMA_CHAT, OLLAMA_GENERATE = OllamaChat("/api/chat"), OllamaGenerate("/api/generate")
WITH_FILES = [CHAT, RESPONSES, MESSAGES, OLLAMA_CHAT, OLLAMA_GENERATE]
ALL = [*WITH_FILES, COMPLETIONS, *map(Llama, ["/completion", "/completions", "/infill"])]
