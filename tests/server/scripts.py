"""The scripted models behind the tests of all dialects."""

import json

from tests import tiny
from tests.server.test_agents import SCRIPT as AGENTS

CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
FILLING = ["<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>", "<|repo_name|>", "<|file_sep|>"]
SCRIPT = AGENTS | {
    "Count!": "one, two. three 🌾 four",
    "Think!": "<think>Let me see now.</think>So.",
    "City?": '{"city": "Oslo"}',
    "Endless!": "mill " * 20_000,
}
BODY = "if a:\n\t\tb\n\t\tc\n\td\ne"
# What ends the prompt, and what it then writes.
GAPS = {
    "<|fim_prefix|>": ["<|fim_middle|>", "x<|file_sep|>never"],
    "# lines": ["<|fim_middle|>", BODY],
    "# heal": ["<|fim_middle|>", " turns on"],
}


def _with_filling():
    tokenizer = tiny.byte_level_tokenizer()
    tokenizer.add_tokens(FILLING)  # As in Qwen, they are not special.
    return tokenizer


def config_in(folder):
    template = tiny.TEMPLATE.replace("{{ m.content }}", "{{ m.reasoning_content }}{{ m.content }}")
    chat = tiny.save_scripted(folder / "chat", SCRIPT, template + "{# </think> #}")
    coder = tiny.save_scripted(folder / "coder", GAPS)
    tiny.save_tokenizer(coder, _with_filling, template=None)
    models = {
        "m": str(chat),
        "short": {"source": str(chat), "context": 100},
        "coder": {"source": str(coder), "context": 200},
        "embeds": {
            "source": "Xenova/all-MiniLM-L6-v2",
            "embedding": {"pooling": "mean", "normalize": False},
        },
    }
    return json.dumps(
        {"models": models, "preload": False, "max_stops": 3, "max_messages": 9, "max_tools": 3}
    )
