"""Plans for the ready-made exports of an embedding model or a cross-encoder."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from engines.embedding.padding import Padded, padded_encoder
from engines.embedding.recipe import Recipe
from engines.errors import UnsupportedModelError
from engines.files.model_files import ModelFiles
from engines.files.progress import Report
from engines.loading.plan import NO_CACHE, Opener, Plan
from engines.onnx.export import loader
from engines.onnx.export.files import watched
from engines.onnx.session import open_session, session_options
from engines.options import ModelSpec
from engines.types import Encoder


def plans(files: ModelFiles, spec: ModelSpec, recipe: Recipe) -> Sequence[Plan]:
    def prepare(plan: Plan, report: Report) -> Opener:
        loader.fetch(files, plan.files, report)
        return partial(open_encoder, plan)

    def open_encoder(plan: Plan, _context: int) -> Encoder:
        graph = files.folder / plan.files[0]
        check_weights = watched(graph)
        session = open_session(graph, session_options(spec.threads), spec.providers)
        names = [given.name for given in session.get_inputs()]
        axes, kind = (2, "logits") if recipe.scores else (3, "hidden states")
        results = [output.name for output in session.get_outputs() if len(output.shape) == axes]
        if unknown := set(names).difference(Padded._fields, ["position_ids"]):
            raise UnsupportedModelError(f"its graph has the unknown input {min(unknown)}")
        if not results:
            raise UnsupportedModelError(f"its graph puts out no {kind}")

        def run(batch: Padded) -> NDArray[np.float32]:
            check_weights()
            known = batch._asdict() | {"position_ids": batch.attention_mask.cumsum(axis=1) - 1}
            feed = {name: known[name] for name in names}
            return np.asarray(session.run(results[:1], feed)[0], np.float32)

        batches = "attention_mask" in names and plan.dtype not in loader.DYNAMICALLY_QUANTISED
        return padded_encoder(run, batches=batches)

    return [
        replace(plan, layout=NO_CACHE, prepare=partial(prepare, plan), note=None)
        for plan in loader.plans(files, spec)
    ]
