"""The command, with the models of the page's tests. It runs in the project's own environment.

`PAGE_FOLDER` gets the models and each chat request's body. The load of `gated` waits twice, each
time for a file there.
"""

import json
import os
from pathlib import Path

from engines.registry import residents
from server.apis.openai.chat.request import ChatRequest
from server.cli import main
from tests import scripted, tiny, vision
from tests.clients.page.script import SCRIPT
from tests.live import wait_until

FOLDER = Path(os.environ.get("PAGE_FOLDER", ""))


def save_models():
    tiny.save_scripted(FOLDER / "chat", SCRIPT, tiny.TEMPLATE + "{# </think> #}")
    tiny.save_scripted(FOLDER / "other", {"": "Another view."})
    vision.save_seeing(FOLDER / "sees", "qwen3_vl", {"": "No.", scripted.IMAGE.decode(): "Seen."})
    tiny.save_model(FOLDER / "random")
    tiny.save_tokenizer(FOLDER / "random")


def note_requests():
    checked = ChatRequest.checked

    def noted(body, spellings):
        with (FOLDER / "requests.jsonl").open("a") as file:
            print(json.dumps(body), file=file)
        return checked(body, spellings)

    ChatRequest.checked = noted


def gate_loads():
    prepare_model, open_model = residents.prepare_model, residents.open_model

    def prepare_gated(spec, memory, report, *others):
        def report_and_wait(progress):
            report(progress)
            if spec.name == "gated" and 0 < progress.percent < 100:
                wait_until((FOLDER / "may-convert").exists)

        return prepare_model(spec, memory, report_and_wait, *others)

    def open_gated(choice, opener):
        if choice.spec.name == "gated":
            wait_until((FOLDER / "may-load").exists)
        return open_model(choice, opener)

    residents.prepare_model, residents.open_model = prepare_gated, open_gated


if __name__ == "__main__":
    if not (FOLDER / "chat").exists():
        save_models()
    with vision.seeing():
        note_requests()
        gate_loads()
        main()
