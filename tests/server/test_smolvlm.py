"""A published model that sees, on a real server."""

import psutil
import pytest

from tests.live import running_server
from tests.vision import asking, file_of, image_part, with_word

pytestmark = pytest.mark.slow


def test_it_reads_a_drawn_word_without_torch_and_only_once(cache_dir):
    with running_server("HuggingFaceTB/SmolVLM-256M-Instruct", cache_dir=cache_dir) as server:

        def ask(word, question="What word is written here?", **options):
            parts = image_part(file_of(with_word(word), "JPEG"), **options), question
            return server.post(messages=asking(*parts), max_tokens=16, temperature=0).json()

        for word, options in (("RIVER", {}), ("WHEAT", {}), ("FLOUR", {"detail": "low"})):
            assert word in ask(word, **options)["choices"][0]["message"]["content"].upper()
        usage = ask("RIVER", "What colour is it?")["usage"]
        assert usage["prompt_tokens"] - usage["prompt_tokens_details"]["cached_tokens"] < 16
        mapped = psutil.Process(server.process.pid).memory_maps()
    assert not [region.path for region in mapped if "libtorch" in region.path]
