"""A decoder's vision encoder, from plan to runner. Whatever fails here, its texts go on working.

It has a conversion of its own, which all of the model's dtypes share.
"""

import logging
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

from engines.errors import DamagedConversionError, EngineError, SourceChangedError
from engines.files.progress import Report, unreported
from engines.generation.encodings import OPEN_IMAGES_BYTES, RECENT_ENCODINGS_BYTES
from engines.models.encoder import VisionEncoder
from engines.native.calibration.sample import Blueprint
from engines.native.calibration.texts import picture
from engines.native.encoders.vision import ViewSteps, VisionProgram, VisionRunner
from engines.native.executable import Executable
from engines.native.precision import CAREFUL, everywhere
from engines.native.preparation import prepare
from engines.native.resources import Step
from engines.native.workspace import Workspace
from engines.options import ModelSpec
from engines.system.cores import default_threads
from engines.types import View
from engines.vision.families import processor_for
from engines.vision.image_input import DECODING_BYTES
from engines.weights.checkpoint import TensorNames
from engines.weights.conversion import Conversion
from engines.weights.origins import Origin

logger = logging.getLogger("tokenmill")

_SAMPLE_PATCHES = 12  # On each side.


@dataclass(frozen=True)
class Tower:
    origin: Origin
    spec: ModelSpec
    program: VisionProgram | None = None
    memory_bytes: int = 0
    note: str | None = None
    """Why there is no program, though the model has an encoder."""

    @classmethod
    def of(cls, origin: Origin, spec: ModelSpec) -> Self:
        try:
            if not (spec.images and (encoder := origin.describe_vision())):
                return cls(origin, spec)
            program = VisionProgram(encoder, everywhere(CAREFUL))  # It takes the most room.
            processor = processor_for(*origin.files.image_settings, spec.max_image_tokens)
        except EngineError as error:
            if spec.mmproj:
                raise
            return cls(origin, spec, note=f"it takes no images: {error}")
        working = program.workspace_bytes(processor.most_view_tokens * encoder.merged_side**2)
        images = DECODING_BYTES + OPEN_IMAGES_BYTES + RECENT_ENCODINGS_BYTES
        return cls(origin, spec, program, program.weight_bytes + working + images)

    def prepare(self, report: Report) -> Callable[[], VisionRunner | None]:
        try:
            return self._prepare(self.program.encoder, report) if self.program else lambda: None
        except (DamagedConversionError, SourceChangedError):  # Another try mends these.
            raise
        except EngineError as error:
            if self.spec.mmproj:
                raise
            logger.warning("%s takes no images: %s", self.spec.name, error)
            return lambda: None

    def _prepare(self, encoder: VisionEncoder, report: Report) -> Callable[[], VisionRunner]:
        origin, spec = self.origin, self.spec

        def checkpoint(report: Report = unreported) -> TensorNames:
            origin.fetch_vision(report)
            return origin.open_vision(encoder.naming)

        def source(_conversion: Conversion) -> AbstractContextManager[TensorNames]:
            return nullcontext(checkpoint(report))

        blueprint = Blueprint(partial(VisionProgram, encoder), self._sample_steps)
        layout = origin.vision_fingerprint()
        named = replace(spec, name=f"{spec.name}'s vision encoder")
        ready = prepare(named, origin.files, "vision", blueprint, source, checkpoint, layout)
        threads, whole = spec.threads or default_threads(), origin.describe().sees_whole_images

        def open_runner() -> VisionRunner:
            ready.announce()
            conversion, program = ready.conversion, ready.program
            executable = Executable(conversion, program, ready.target, ready.store)
            return VisionRunner(conversion, program, executable, threads, is_read_whole=whole)

        return open_runner

    def _sample_steps(
        self, program: VisionProgram, conversion: Conversion
    ) -> tuple[Workspace, list[Step]]:
        encoder = program.encoder
        side = -(-_SAMPLE_PATCHES // encoder.merged_side)
        pixels = picture(*[side * encoder.merged_side * encoder.patches.size] * 2)
        processor = processor_for(*self.origin.files.image_settings, None)
        view = View(pixels, processor.mean, processor.deviation, (side, side))
        workspace, step = ViewSteps(conversion, program).begin(view, default_threads())
        return workspace, [step]
