"""A decoder's vision encoder, from plan to runner. Whatever fails here, its texts go on working.

It has a conversion of its own, which all of the model's dtypes share.
"""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from engines.errors import EngineError
from engines.files.progress import Report
from engines.generation.encodings import RECENT_ENCODINGS_BYTES
from engines.native.compiler.store import KernelStore
from engines.native.convert import convert, layout_of
from engines.native.encoders.vision import VisionProgram, VisionRunner
from engines.native.executable import Executable
from engines.native.guard.choice import checked_target
from engines.native.targets.host import host_targets
from engines.options import ModelSpec
from engines.system.cores import default_threads
from engines.vision.families import processor_for
from engines.vision.sight import RECENT_VIEWS_BYTES
from engines.weights.origins import Origin
from engines.weights.store import converted

logger = logging.getLogger("tokenmill")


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
            program = VisionProgram(encoder, spec.kv_cache_dtype)
            processor = processor_for(*origin.files.image_settings, spec.max_image_tokens)
        except EngineError as error:
            if spec.mmproj:
                raise
            return cls(origin, spec, note=f"it takes no images: {error}")
        working = program.workspace_bytes(processor.most_view_tokens * encoder.merged_side**2)
        recent = RECENT_VIEWS_BYTES + RECENT_ENCODINGS_BYTES
        return cls(origin, spec, program, program.weight_bytes + working + recent)

    def prepare(self, report: Report) -> Callable[[], VisionRunner | None]:
        try:
            return self._prepare(self.program, report) if self.program else lambda: None
        except EngineError as error:
            if self.spec.mmproj:
                raise
            logger.warning("%s takes no images: %s", self.spec.name, error)
            return lambda: None

    def _prepare(self, program: VisionProgram, report: Report) -> Callable[[], VisionRunner]:
        origin, spec, store = self.origin, self.spec, KernelStore(self.spec.cache_dir)

        def write(folder: Path) -> None:
            origin.fetch_vision(report)
            convert(origin.open_vision(program.encoder.naming), program, folder)

        layout = layout_of(program) + origin.vision_fingerprint()
        folder = converted(spec.cache_dir, origin.files, "native", "vision", write, layout)
        target = checked_target(program.kernels, host_targets(), store)
        threads, whole = spec.threads or default_threads(), origin.describe().sees_whole_images

        def open_runner() -> VisionRunner:
            executable = Executable(folder, program, target, store)
            return VisionRunner(folder, program, executable, threads, is_read_whole=whole)

        return open_runner
