"""Plans for an embedding model's ready-made exports."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from engines.errors import UnsupportedModelError
from engines.files.model_files import ModelFiles
from engines.files.progress import Report
from engines.loading.plan import NO_CACHE, Opener, Plan
from engines.onnx.export import loader
from engines.onnx.session import open_session, session_options
from engines.options import ModelSpec
from engines.types import Encoder

_INPUTS = ("input_ids", "attention_mask", "token_type_ids", "position_ids")


def plans(files: ModelFiles, spec: ModelSpec) -> Sequence[Plan]:
    def prepare(plan: Plan, report: Report) -> Opener:
        files.fetch(plan.files, report)
        return partial(open_encoder, plan)

    def open_encoder(plan: Plan, _context: int) -> Encoder:
        graph = files.folder / plan.files[0]
        session = open_session(graph, session_options(spec.threads), spec.providers)
        names = [given.name for given in session.get_inputs()]
        states = [output.name for output in session.get_outputs() if len(output.shape) == 3]
        if unknown := set(names).difference(_INPUTS):
            raise UnsupportedModelError(f"its graph has the unknown input {min(unknown)}")
        if not states:
            raise UnsupportedModelError("its graph puts out no hidden states")

        def run(ids: NDArray[np.int64], mask: NDArray[np.int64]) -> NDArray[np.float32]:
            values = (ids, mask, np.zeros_like(ids), mask.cumsum(axis=1) - 1)
            feed = {name: v for name, v in zip(_INPUTS, values, strict=True) if name in names}
            return np.asarray(session.run(states[:1], feed)[0], np.float32)

        batches = "attention_mask" in names and plan.dtype not in loader.DYNAMICALLY_QUANTISED
        return Encoder(run, batches)

    return [
        replace(plan, layout=NO_CACHE, prepare=partial(prepare, plan), note=None)
        for plan in loader.plans(files, spec)
    ]
