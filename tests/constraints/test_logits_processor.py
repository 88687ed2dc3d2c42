import json
import re

import jsonschema
import pytest
import torch
from transformers import AutoModelForCausalLM, PreTrainedTokenizerFast

from constraints.errors import ConstraintError
from constraints.logits_processor import OutputProcessor
from tests.constraints.test_json_schema import PAIR


@pytest.fixture(scope="module")
def tokenizer(tiny_folder):
    return PreTrainedTokenizerFast.from_pretrained(
        tiny_folder, pad_token="<|end|>", padding_side="left"
    )


@pytest.mark.parametrize(
    "options", [{}, {"do_sample": True, "num_return_sequences": 3}, {"num_beams": 3}]
)
def test_every_row_of_a_batch_is_valid(tiny_folder, tokenizer, options):
    model = AutoModelForCausalLM.from_pretrained(tiny_folder)
    torch.manual_seed(0)

    def texts(processor):
        inputs = tokenizer(["The mill", "a", "a"], padding=True, return_tensors="pt")
        ids = model.generate(**inputs, logits_processor=[processor], max_new_tokens=300, **options)
        return tokenizer.batch_decode(ids[:, inputs.input_ids.shape[1] :], skip_special_tokens=True)

    processor = OutputProcessor(tokenizer, json=PAIR | {"required": ["z", "a"]})
    for text in texts(processor) + texts(processor):
        jsonschema.validate(json.loads(text), PAIR | {"required": ["z", "a"]})
    for text in texts(OutputProcessor(tokenizer, regex="[a-c]{2,5}水")):
        assert re.fullmatch("[a-c]{2,5}水", text)


def test_a_schema_that_needs_taking_back_is_refused(tokenizer):
    with pytest.raises(ConstraintError, match="taken back"):
        OutputProcessor(tokenizer, json={"type": "array", "uniqueItems": True})
