"""A decoder's vision encoder, from plan to runner. Whatever fails here, its texts go on working."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from engines.errors import EngineError, LoadError, UnsupportedModelError
from engines.models.description import Decoder
from engines.native.compiler.store import KernelStore
from engines.native.convert import convert
from engines.native.encoders.vision import VisionProgram, VisionRunner
from engines.native.executable import Executable
from engines.native.targets.target import Target
from engines.options import ModelSpec
from engines.weights.checkpoint import OnRead
from engines.weights.origins import Origin

logger = logging.getLogger("tokenmill")

_REFUSAL = "vision-refusal"
_USUAL_PATCHES = 4096


@dataclass(frozen=True)
class Tower:
    program: VisionProgram | None = None
    refusal: str | None = None
    """Why there is no program, though the model has an encoder."""

    @classmethod
    def of(cls, origin: Origin, spec: ModelSpec) -> Self:
        try:
            encoder = origin.describe_vision() if spec.images else None
            return cls(VisionProgram(encoder, spec.kv_cache_dtype) if encoder else None)
        except EngineError as error:
            if spec.mmproj:
                raise
            return cls(refusal=str(error))

    def as_converted(self, folder: Path) -> "Tower":
        """Only a conversion shows whether the weights fit the description."""
        if self.program and (file := folder / _REFUSAL).exists():
            return Tower(refusal=file.read_text("utf-8"))
        return self

    @property
    def note(self) -> str | None:
        return self.refusal and f"it takes no images: {self.refusal}"

    @property
    def memory_bytes(self) -> int:
        if not (program := self.program):
            return 0
        places = program.encoder.places
        patches = _USUAL_PATCHES if places.by_axis else min(places.side**2 * 2, _USUAL_PATCHES)
        return program.weight_bytes + program.workspace_bytes(patches)

    def convert(self, origin: Origin, folder: Path, on_read: OnRead) -> None:
        if not self.program:
            return
        try:
            convert(origin.open_vision(self.program.encoder.naming, on_read), self.program, folder)
        except (UnsupportedModelError, LoadError) as error:
            logger.warning("%s takes no images: %s", origin.files.origin, error)
            (folder / self.program.FILE).unlink(missing_ok=True)
            (folder / _REFUSAL).write_text(str(error), "utf-8")

    def open(
        self, folder: Path, decoder: Decoder, target: Target, store: KernelStore, threads: int
    ) -> VisionRunner | None:
        if not (program := self.as_converted(folder).program):
            return None
        executable = Executable(folder, program, target, store)
        whole = decoder.sees_whole_images
        return VisionRunner(folder, program, executable, threads, is_read_whole=whole)
