"""One request in each dialect's words, and each one's reply in the same terms."""

import json
from dataclasses import dataclass, field

from tests.live import CHAT, events_of


@dataclass(frozen=True)
class Ask:
    turns: list
    """Pairs of a role and a text; or ("call", (name, arguments)), or ("result", text)."""
    system: str | None = None
    tools: dict = field(default_factory=dict)
    """Schemas by name."""
    schema: dict | None = None
    thinks: bool = False
    limit: int = 200
    stops: list | None = None
    temperature: float = 0
    model: str = "m"


@dataclass
class Answer:
    text: str
    thoughts: str
    calls: list
    is_cut: bool
    prompt_tokens: int
    written_tokens: int


def _chat_messages(ask, spell_arguments):
    messages = [{"role": "system", "content": ask.system}] if ask.system else []
    for role, said in ask.turns:
        if role == "call":
            function = {"name": said[0], "arguments": spell_arguments(said[1])}
            messages.append(
                {"role": "assistant", "tool_calls": [{"id": "c", "function": function}]}
            )
        elif role == "result":
            messages.append({"role": "tool", "tool_call_id": "c", "content": said})
        else:
            messages.append({"role": role, "content": said})
    return messages


def _functions(ask):
    return [
        {"type": "function", "function": {"name": n, "parameters": s}} for n, s in ask.tools.items()
    ]


def _whole(name, arguments):
    """A call that was cut counts as none."""
    try:
        return [(name, json.loads(arguments))]
    except ValueError:
        return []


def lines_of(response):
    assert response.raise_for_status().headers["content-type"] == "application/x-ndjson"
    return list(map(json.loads, response.text.splitlines()))


class Chat:
    path, stops_field, messages_field = CHAT, "stop", "messages"

    @staticmethod
    def body(ask, stream):
        schema = ask.schema and {"type": "json_schema", "json_schema": {"schema": ask.schema}}
        return {
            "model": ask.model,
            "messages": _chat_messages(ask, json.dumps),
            "tools": _functions(ask),
            "response_format": schema,
            "reasoning_effort": "high" if ask.thinks else "none",
            "max_tokens": ask.limit,
            "stop": ask.stops,
            "temperature": ask.temperature,
            "stream": stream,
            "stream_options": {"include_usage": True},
        }

    @staticmethod
    def read(response, stream):
        chunks = events_of(response) if stream else [response.raise_for_status().json()]
        choices = [choice for chunk in chunks for choice in chunk["choices"]]
        parts = [choice.get("delta", choice.get("message")) for choice in choices]
        calls = []
        for function in (call["function"] for part in parts for call in part.get("tool_calls", ())):
            calls += [[function["name"], ""]] if "name" in function else []
            calls[-1][1] += function["arguments"]
        return Answer(
            "".join(part.get("content") or "" for part in parts),
            "".join(part.get("reasoning_content", "") for part in parts),
            [whole for call in calls for whole in _whole(*call)],
            choices[-1]["finish_reason"] == "length",
            chunks[-1]["usage"]["prompt_tokens"],
            chunks[-1]["usage"]["completion_tokens"],
        )

    @staticmethod
    def complaint(body):
        return f"{body['error']['param']}: {body['error']['message']}"


class Responses(Chat):
    path, messages_field = "/v1/responses", "input"

    @staticmethod
    def body(ask, stream):
        def item(role, said):
            if role == "call":
                call = {"name": said[0], "arguments": json.dumps(said[1])}
                return {"type": "function_call", "call_id": "c", **call}
            if role == "result":
                return {"type": "function_call_output", "call_id": "c", "output": said}
            return {"role": role, "content": said}

        return {
            "model": ask.model,
            "instructions": ask.system,
            "input": [item(*turn) for turn in ask.turns],
            "tools": [{"name": name, "parameters": schema} for name, schema in ask.tools.items()],
            "text": ask.schema and {"format": {"type": "json_schema", "schema": ask.schema}},
            "reasoning": {"effort": "high" if ask.thinks else "none"},
            "max_output_tokens": ask.limit,
            "stop": ask.stops,
            "temperature": ask.temperature,
            "stream": stream,
        }

    @staticmethod
    def read(response, stream):
        whole = (
            events_of(response)[-1]["response"] if stream else response.raise_for_status().json()
        )
        items = whole["output"]

        def text(kind):
            return "".join(item["content"][0]["text"] for item in items if item["type"] == kind)

        return Answer(
            text("message"),
            text("reasoning"),
            [call for i in items if "arguments" in i for call in _whole(i["name"], i["arguments"])],
            whole["status"] == "incomplete",
            whole["usage"]["input_tokens"],
            whole["usage"]["output_tokens"],
        )


class Anthropic:
    path, stops_field, messages_field = "/v1/messages", "stop_sequences", "messages"

    @staticmethod
    def body(ask, stream):
        def turn(role, said):
            if role == "call":
                block = {"type": "tool_use", "id": "c", "name": said[0], "input": said[1]}
                return {"role": "assistant", "content": [block]}
            if role == "result":
                block = {"type": "tool_result", "tool_use_id": "c", "content": said}
                return {"role": "user", "content": [block]}
            return {"role": role, "content": said}

        return {
            "model": ask.model,
            "system": ask.system,
            "messages": [turn(*each) for each in ask.turns],
            "tools": [{"name": name, "input_schema": schema} for name, schema in ask.tools.items()],
            "output_config": ask.schema
            and {"format": {"type": "json_schema", "schema": ask.schema}},
            "thinking": {"type": "enabled", "budget_tokens": 8192} if ask.thinks else None,
            "max_tokens": ask.limit,
            "stop_sequences": ask.stops,
            "temperature": ask.temperature,
            "stream": stream,
        }

    @staticmethod
    def message(response):
        """A stream, folded."""
        events = events_of(response)
        assert [events[0]["type"], events[-1]["type"]] == ["message_start", "message_stop"]
        message, open_block = events[0]["message"], None
        for event in events[1:-2]:
            if event["type"] == "content_block_start":
                assert open_block is None
                message["content"].append(open_block := event["content_block"])
            assert message["content"][event["index"]] is open_block
            for key, piece in event.get("delta", {}).items():
                if key != "type":
                    open_block[key] = open_block.get(key, "") + piece
            if event["type"] == "content_block_stop":
                open_block = None
        assert open_block is None
        return message | events[-2]["delta"] | {"usage": events[-2]["usage"]}

    @classmethod
    def read(cls, response, stream):
        message = cls.message(response) if stream else response.raise_for_status().json()
        blocks, usage = message["content"], message["usage"]
        uses = [block for block in blocks if block["type"] == "tool_use"]
        if stream:
            calls = [call for use in uses for call in _whole(use["name"], use["partial_json"])]
        else:
            calls = [(use["name"], use["input"]) for use in uses if use["input"]]
        return Answer(
            "".join(block.get("text", "") for block in blocks),
            "".join(block.get("thinking", "") for block in blocks),
            calls,
            message["stop_reason"] == "max_tokens",
            sum(count for name, count in usage.items() if name.endswith("input_tokens")),
            usage["output_tokens"],
        )

    @staticmethod
    def complaint(body):
        assert body["type"] == "error"
        return body["error"]["message"]


class Ollama:
    path, stops_field, messages_field = "/api/chat", "options.stop", "messages"

    @staticmethod
    def body(ask, stream):
        return {
            "model": ask.model,
            "messages": _chat_messages(ask, dict),
            "tools": _functions(ask),
            "format": ask.schema,
            "think": ask.thinks and "high",
            "options": {
                "num_predict": ask.limit,
                "stop": ask.stops,
                "temperature": ask.temperature,
            },
            "stream": stream,
        }

    @staticmethod
    def read(response, stream):
        lines = lines_of(response) if stream else [response.raise_for_status().json()]
        assert [line["done"] for line in lines] == [False] * (len(lines) - 1) + [True]
        parts = [line["message"] for line in lines]
        functions = [call["function"] for part in parts for call in part.get("tool_calls", ())]
        return Answer(
            "".join(part["content"] for part in parts),
            "".join(part.get("thinking", "") for part in parts),
            [(function["name"], function["arguments"]) for function in functions],
            lines[-1]["done_reason"] == "length",
            lines[-1]["prompt_eval_count"],
            lines[-1]["eval_count"],
        )

    @staticmethod
    def complaint(body):
        return body["error"]


DIALECTS = [Chat, Responses, Anthropic, Ollama]


def send(server, dialect, ask, stream=False, headers=None, **more):
    return server.http.post(dialect.path, json=dialect.body(ask, stream) | more, headers=headers)


def answer(server, dialect, ask, stream=False, **more):
    return dialect.read(send(server, dialect, ask, stream, **more), stream)
