"""What gave a result, so that a batch that goes on mixes no two models."""

import hashlib
from typing import NamedTuple

from engines.gguf.files import GgufFiles
from engines.loading.choice import Choice
from engines.options import ModelSpec


class Run(NamedTuple):
    """What gave a result. Results of the first release do not say."""

    model: str
    engine: str
    dtype: str
    digest: str
    """Of its weights' identity and its system message."""


def run_of(spec: ModelSpec, choice: Choice | None) -> Run | None:
    if not choice:
        return None
    files, (engine, dtype, _) = choice.files, choice.outcome
    system = files.system if isinstance(files, GgufFiles) else ""
    identity = repr((files.fingerprint(), files.identity, system, spec.system))
    digest = hashlib.sha256(identity.encode()).hexdigest()[:12]
    return Run(spec.name, engine, dtype, digest)
