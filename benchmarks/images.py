"""A model that sees: its first token for a new image, and its distance from transformers.

python -m benchmarks.images speed URL#NAME...
python -m benchmarks.images accuracy MODEL IMAGE...
"""

import argparse
import asyncio
import base64
import io
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from benchmarks.accuracy import divergence
from benchmarks.client import Client
from benchmarks.rounds import in_turns
from engines.generation.sampling import log_softmax
from engines.loading.model import prepare_model
from engines.loading.text import load_text
from engines.memory import Memory
from engines.native.runner import NativeRunner
from engines.options import ModelSpec
from engines.system.files import cache_folder
from engines.types import STEP_TOKENS, Logits, PlacedView, Span
from engines.vision.decoding import ImageFile
from engines.vision.image_input import ImageInput

_QUESTION = "Describe this image."
_REPLY_TOKENS = 64


def speed(arguments: argparse.Namespace) -> None:
    seeds = count()

    def first_token(client: Client) -> int:
        colours = np.random.default_rng(next(seeds)).integers(0, 256, (12, 16, 3), np.uint8)
        Image.fromarray(colours).resize(arguments.size).save(file := io.BytesIO(), "JPEG")
        url = f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"
        parts = [
            {"type": "image_url", "image_url": {"url": url}},
            {"type": "text", "text": _QUESTION},
        ]
        return client.ask(parts, max_tokens=1).prompt_tokens

    ways = {server: partial(first_token, Client.at(server)) for server in arguments.servers}
    for name, (seconds, tokens) in in_turns(ways, arguments.rounds).items():
        print(f"{name:44}{seconds:7.2f} s for {tokens} tokens")


def accuracy(arguments: argparse.Namespace) -> None:
    """KL(fp32 ‖ ours), in nats, over the tokens of transformers' own greedy reply."""
    import torch
    import transformers

    spec = ModelSpec("ours", arguments.model, cache_folder(), engine="native")
    choice, opener = prepare_model(spec, Memory())
    runner = opener(choice.sizing.context)
    text = load_text(choice.files, spec, choice.sizing.context, sees=True)
    library: Any = transformers
    processor = library.AutoProcessor.from_pretrained(folder := choice.files.folder)
    model = library.AutoModelForImageTextToText.from_pretrained(folder, dtype=torch.float32)
    assert isinstance(runner, NativeRunner)
    assert text.image_input
    turn = {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": _QUESTION}]}
    prompt, found = processor.apply_chat_template([turn], add_generation_prompt=True), []
    options = {"do_sample": False, "output_logits": True, "return_dict_in_generate": True}
    for path in arguments.images:
        inputs = processor(
            text=prompt, images=[Image.open(path).convert("RGB")], return_tensors="pt"
        )
        reply = model.generate(**inputs, max_new_tokens=_REPLY_TOKENS, **options)
        exact, ids = torch.cat(reply.logits).numpy(), reply.sequences[0, :-1].tolist()
        ours = _logits(runner, text.image_input, ids, path, len(exact))
        found.append(divergence(log_softmax(exact), log_softmax(ours)))
        print(f"{path.name:28}{found[-1]:.4f} over {len(exact)} tokens", flush=True)
    print(f"mean {np.mean(found):.4f}, at most {max(found):.4f}")


def _logits(
    runner: NativeRunner, image_input: ImageInput, ids: list[int], path: Path, last: int
) -> Logits:
    assert runner.vision
    file = ImageFile.read(path.read_bytes(), 2**26)
    placed = []
    layout = image_input.processor.layout(file.size, is_low=False)
    pending = asyncio.run(image_input.views(file, layout, Memory().host, path.name))
    for view in pending:
        placed.append(one := PlacedView(ids.index(image_input.token_id), view))
        ids[one.start : one.end] = view.ids
    views = zip(placed, pending[0].cut(), strict=True)
    encoded = {p.start: e for p, view in views for e in runner.vision.encode(view) if e is not None}
    rows = []
    for start in range(0, len(ids), STEP_TOKENS):
        end = min(start + STEP_TOKENS, len(ids))
        own = {p.start: encoded[p.start] for p in placed if start < p.end and p.start < end}
        wanted = max(0, end - max(start, len(ids) - last))
        rows.append(
            runner.forward([Span(0, start, ids[start:end], wanted, views=placed, encoded=own)])
        )
    return np.concatenate(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    (timing := commands.add_parser("speed")).set_defaults(run=speed)
    timing.add_argument("servers", nargs="+", help="each a URL, # and its name for the model")
    timing.add_argument("--size", type=int, nargs=2, default=(2048, 1536))
    timing.add_argument("--rounds", type=int, default=5)
    (judging := commands.add_parser("accuracy")).set_defaults(run=accuracy)
    judging.add_argument("model")
    judging.add_argument("images", nargs="+", type=Path)
    arguments = parser.parse_args()
    arguments.run(arguments)


if __name__ == "__main__":
    main()
