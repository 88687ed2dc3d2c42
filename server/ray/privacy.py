"""Keeps a Ray cluster that this process starts from calling out. It needs no Ray."""

import atexit
import logging
import os
from pathlib import Path

logger = logging.getLogger("tokenmill")

_NO_CLOUD = "# While this file exists, Ray does not probe for a cloud. It is safe to delete.\n{}\n"


def keep_ray_private() -> None:
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    # Even so Ray asks three clouds' metadata services where it is, unless its launcher has left
    # this file. It has no setting for that.
    file = Path.home() / "ray_bootstrap_config.yaml"
    try:
        with file.open("x", encoding="utf-8") as created:
            created.write(_NO_CLOUD)
    except FileExistsError:
        if file.read_bytes().split() != _NO_CLOUD.encode().split():  # Else a killed run left it.
            return
    except OSError as error:
        logger.warning(
            "Ray may probe for a cloud, since %s cannot be written (%s). "
            "Set HOME to a writable folder.",
            file,
            error.strerror,
        )
        return
    atexit.register(file.unlink, missing_ok=True)
