"""Each family's processor, by the `model_type` in config.json."""

from engines.vision.families.gemma3 import Gemma3
from engines.vision.families.gemma4 import Gemma4
from engines.vision.families.idefics3 import Idefics3
from engines.vision.families.qwen import Qwen
from engines.vision.processor import Processor

PROCESSORS: dict[str, type[Processor]] = {
    "gemma3": Gemma3,
    "gemma4": Gemma4,
    **dict.fromkeys(("idefics3", "smolvlm"), Idefics3),
    **dict.fromkeys(("qwen3_vl", "qwen3_vl_moe", "qwen3_5", "qwen3_5_moe"), Qwen),
}
