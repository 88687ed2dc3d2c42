import json
import logging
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


def log_as_json() -> None:
    """Call it after uvicorn has set up its own logger."""
    for name in ("tokenmill", "uvicorn"):
        for handler in logging.getLogger(name).handlers:
            handler.setFormatter(_JsonLines())
