"""Which CPU this is, what the system lets programs use of it, and whether there is a GPU."""

import ctypes
import platform
import re
import shutil
import subprocess
import sys
import sysconfig
from contextlib import suppress
from pathlib import Path

# By LLVM's names: Linux's word and bit, macOS's key, and Windows' number.
_AT_HWCAP, _AT_HWCAP2 = 16, 26
_ARM_FEATURES = {
    "neon": (_AT_HWCAP, 1, "hw.optional.neon", 19),
    "lse": (_AT_HWCAP, 8, "hw.optional.arm.FEAT_LSE", 34),
    "dotprod": (_AT_HWCAP, 20, "hw.optional.arm.FEAT_DotProd", 43),
    "i8mm": (_AT_HWCAP2, 13, "hw.optional.arm.FEAT_I8MM", 66),
}
_ARCH_PRCTL, _REQUEST_PERMISSION, _TILE_DATA = 158, 0x1023, 18


def is_arm() -> bool:
    """This process. Windows names the hardware, even where it emulates another."""
    own = sysconfig.get_platform() if sys.platform == "win32" else platform.machine()
    return own.endswith(("arm64", "aarch64"))


def is_apple_silicon() -> bool:
    return sys.platform == "darwin" and is_arm()


def arm_features() -> frozenset[str]:
    return frozenset(name for name, places in _ARM_FEATURES.items() if _has(*places))


def _has(word: int, bit: int, key: str, number: int) -> bool:
    if sys.platform == "win32":
        return bool(ctypes.WinDLL("kernel32").IsProcessorFeaturePresent(number))
    if sys.platform == "darwin":
        return any(sysctl(key))
    read = ctypes.CFUNCTYPE(ctypes.c_ulong, ctypes.c_ulong)(("getauxval", ctypes.CDLL(None)))
    return bool(read(word) >> bit & 1)


def request_amx() -> bool:
    """Linux ends a process that uses it without asking. On other systems it is untried."""
    call = map(ctypes.c_long, (_ARCH_PRCTL, _REQUEST_PERMISSION, _TILE_DATA))
    return sys.platform == "linux" and not ctypes.CDLL(None).syscall(*call)


def sysctl(key: str) -> bytes:
    """Of macOS. Empty for a key that it lacks."""
    value, size = ctypes.create_string_buffer(256), ctypes.c_size_t(256)
    nothing = None, ctypes.c_size_t(0)
    has_failed = ctypes.CDLL(None).sysctlbyname(key.encode(), value, ctypes.byref(size), *nothing)
    return b"" if has_failed else value.raw[: size.value]


def processor_name() -> str:
    name = ""
    with suppress(OSError):
        name = _stated_name()
    return " ".join(name.split()) or platform.machine()


def _stated_name() -> str:
    if sys.platform == "win32":
        import winreg

        place = r"HARDWARE\DESCRIPTION\System\CentralProcessor\0"
        with winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, place) as key:
            return str(winreg.QueryValueEx(key, "ProcessorNameString")[0])
    elif sys.platform == "darwin":
        return sysctl("machdep.cpu.brand_string").rstrip(b"\0").decode()
    else:
        lines = re.findall(r"(?m)^(.+?)\s*: (.*)", Path("/proc/cpuinfo").read_text())
        if parts := {value for key, value in lines if key == "CPU part"}:  # Arm has only numbers.
            return (
                f"Arm, maker {dict(lines)['CPU implementer']}, part {' and '.join(sorted(parts))}"
            )
        return str(dict(lines).get("model name", ""))


def has_nvidia_gpu() -> bool:
    """Asks the driver, since importing torch to ask costs seconds and memory."""
    if not (tool := shutil.which("nvidia-smi")):
        return False
    with suppress(OSError, subprocess.SubprocessError):
        return subprocess.run([tool, "-L"], capture_output=True, timeout=10).stdout[:3] == b"GPU"
    return False
