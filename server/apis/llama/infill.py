"""llama-server's /infill, which its editor plugins call."""

from server.apis.llama.replies import answer, check_counts
from server.apis.llama.request import Generating
from server.core.context import Answer, RequestContext
from server.core.start import encode_texts
from server.core.text_prompt import File, Gap, TextPrompt
from server.core.validation import Many, WireModel


class Extra(WireModel):
    harmless = frozenset({"time"})

    filename: str = "file"
    text: str


class InfillRequest(Generating):
    input_prefix: str
    input_suffix: str
    input_extra: Many[Extra] = []
    prompt: str = ""
    """The start of the cursor's line, after `input_prefix`."""

    def text_prompt(self) -> TextPrompt:
        files = [
            File(f"input_extra[{n}]", e.filename, e.text) for n, e in enumerate(self.input_extra)
        ]
        gap = Gap("input_suffix", self.input_suffix, files)
        return TextPrompt("input_prefix", self.input_prefix + self.prompt, gap)


async def infill(request: RequestContext, asked: InfillRequest) -> Answer:
    check_counts(request, asked)
    name = asked.model = await request.model_name(asked.model)
    text = await request.off_loop(asked.text_prompt)
    model, prompts = await encode_texts(request, name, [text], asked.decoding(), asked.format())
    return await answer(request, asked, model, prompts)
