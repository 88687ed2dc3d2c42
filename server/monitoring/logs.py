import json
import logging
import os
import warnings
from datetime import UTC, datetime


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
        }
        return json.dumps(
            line | (getattr(record, "fields", None) or {"message": super().format(record)})
        )


class _TimedLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created).astimezone().isoformat(timespec="seconds")
        return f"{time} {super().format(record)}"


def set_up() -> None:
    logger = logging.getLogger("tokenmill")
    logger.addHandler(logging.StreamHandler())
    logger.setLevel(logging.INFO)
    logger.propagate = False
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")  # It warns that torch is missing.
    warnings.filterwarnings("ignore", module=r"PIL\.")  # They are about a caller's file.


def use_format(name: str) -> None:
    """Call it after uvicorn has set up its own logger. Progress bars would break JSON."""
    if name == "json":
        from huggingface_hub.utils.tqdm import disable_progress_bars

        disable_progress_bars()  # Ours and transformers' follow it.
    for logger in ("tokenmill", "uvicorn"):
        for handler in logging.getLogger(logger).handlers:
            handler.setFormatter(_JsonLines() if name == "json" else _TimedLines())


def error_line(message: str) -> str:
    """In the log's format. For a caller that must print it with no progress bar after it."""
    record = logging.makeLogRecord({"msg": message, "levelname": "ERROR"})
    handler = logging.getLogger("tokenmill").handlers[0]
    return handler.format(record) if isinstance(handler.formatter, _JsonLines) else message
