import shutil
import subprocess
from contextlib import suppress


def has_nvidia_gpu() -> bool:
    """Asks the driver, since importing torch to ask costs seconds and memory."""
    if not (tool := shutil.which("nvidia-smi")):
        return False
    with suppress(OSError, subprocess.SubprocessError):
        return subprocess.run([tool, "-L"], capture_output=True, timeout=10).stdout[:3] == b"GPU"
    return False
