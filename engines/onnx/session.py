from collections.abc import Sequence
from pathlib import Path

import onnxruntime

from engines.errors import LoadError
from engines.system.cores import default_threads

_FATAL_ONLY = 4  # Errors reach us as exceptions.


def session_options(threads: int | None) -> onnxruntime.SessionOptions:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads or default_threads()
    options.log_severity_level = _FATAL_ONLY
    # A memory plan for each new batch shape never pays off.
    options.enable_mem_pattern = False
    # Work handed out in shrinking blocks: no thread waits long for one that was interrupted.
    options.add_session_config_entry("session.dynamic_block_base", "4")
    return options


def open_session(
    graph: Path, options: onnxruntime.SessionOptions, providers: Sequence[str]
) -> onnxruntime.InferenceSession:
    try:
        session = onnxruntime.InferenceSession(graph, options, list(providers), enable_fallback=0)
    except Exception as error:  # Its exceptions have no common base.
        raise LoadError(f"ONNX Runtime cannot open {graph.name}: {error}") from error
    if dropped := [name for name in providers if name not in session.get_providers()]:
        raise LoadError(f"{dropped[0]} did not start. Check its drivers, or take it off providers")
    return session
