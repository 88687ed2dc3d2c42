"""Folders, long paths, and files that others may delete or rename while we read them."""

import errno
import io
import os
import shutil
import sys
import time
from contextlib import suppress
from pathlib import Path, PureWindowsPath

USUAL_CONFIG_FOLDER = (
    r"AppData\Roaming\tokenmill" if sys.platform == "win32" else "~/.config/tokenmill"
)
DISK_IS_FULL = (errno.ENOSPC, errno.EDQUOT)
_LONGEST_PLAIN_FOLDER = 70  # With the longest names below it, still within Windows' 260.
_RENAME_PAUSES = (0.05, 0.2, 0.5, 2)


def cache_folder() -> Path:
    return _user_folder("XDG_CACHE_HOME", "LOCALAPPDATA", ".cache")


def config_folder() -> Path:
    return _user_folder("XDG_CONFIG_HOME", "APPDATA", ".config")


def data_folder() -> Path:
    """On Windows, the cache is in the folder above it."""
    folder = _user_folder("XDG_DATA_HOME", "LOCALAPPDATA", ".local/share")
    return folder / "data" if folder == cache_folder() else folder


def state_folder() -> Path:
    return _user_folder("XDG_STATE_HOME", "LOCALAPPDATA", ".local/state")


def _user_folder(variable: str, on_windows: str, usual: str) -> Path:
    own = os.environ.get(on_windows) if sys.platform == "win32" else None
    return Path(os.environ.get(variable) or own or Path.home() / usual) / "tokenmill"


def is_written_as_path(text: str) -> bool:
    return text.startswith((".", "/", "~")) or bool(Path(text).anchor)


def with_room(folder: Path) -> Path:
    """An absolute one, spelled so that paths of any length below it work."""
    if sys.platform == "win32" and len(str(folder)) > _LONGEST_PLAIN_FOLDER:
        return Path(extended(PureWindowsPath(os.path.normpath(folder))))
    return folder


def extended(path: PureWindowsPath) -> str:
    if (text := str(path)).startswith("\\\\?\\"):
        return text
    return f"\\\\?\\UNC{text[1:]}" if text.startswith("\\\\") else f"\\\\?\\{text}"


def open_shared(path: Path) -> io.FileIO:
    """For reading, with no buffer. It can be deleted meanwhile, which Windows must be told."""
    if sys.platform == "win32":
        import _winapi
        import msvcrt

        with_all, null = 7, _winapi.NULL
        access, how = _winapi.GENERIC_READ, _winapi.OPEN_EXISTING
        handle = _winapi.CreateFile(str(path), access, with_all, null, how, 0, null)
        return io.FileIO(msvcrt.open_osfhandle(handle, os.O_RDONLY | os.O_NOINHERIT))
    return io.FileIO(path)


def read_fully(file: io.FileIO, start: int, into: memoryview) -> bool:
    """False if the file ends first."""
    file.seek(start)
    while into and (count := file.readinto(into)):
        into = into[count:]
    return not into


def read_ahead(file: io.FileIO, start: int, size: int) -> None:
    """Lets the disk work on many small reads at once, where the system takes that advice."""
    if sys.platform == "linux":
        os.posix_fadvise(file.fileno(), start, size, os.POSIX_FADV_WILLNEED)


def bypass_cache(file: io.FileIO) -> None:
    """Where the system can. Reads must then be of whole pages, into whole pages."""
    if sys.platform != "win32":
        import fcntl

        with suppress(OSError):  # Some file systems cannot.
            if sys.platform == "darwin":
                fcntl.fcntl(file, fcntl.F_NOCACHE, 1)
            else:
                fcntl.fcntl(file, fcntl.F_SETFL, os.O_DIRECT)


def write_through(path: Path) -> None:
    with path.open("r+b") as file:  # Windows flushes no file that is open only for reading.
        os.fsync(file.fileno())


def rename(source: Path, target: Path) -> None:
    """Over any file. On Windows it waits for those who hold either for a moment, as scanners do."""
    for pause in _RENAME_PAUSES if sys.platform == "win32" else ():
        try:
            source.replace(target)
            return
        except PermissionError:
            time.sleep(pause)
    source.replace(target)


def delete_folder(folder: Path) -> None:
    """Windows deletes no file that is open, and renames no folder with one. So all of it stays."""
    if sys.platform == "win32":
        try:
            rename(folder, aside := folder.with_name(f"deleted-{time.time_ns()}"))
            shutil.rmtree(aside)
        except OSError as error:
            raise OSError(f"{folder} is in use. Unload the model, or stop its server") from error
    else:
        shutil.rmtree(folder)


def is_ours_alone(status: os.stat_result) -> bool:
    """To write to. On Windows that is left to the folder's access list."""
    if sys.platform == "win32":
        return True
    return status.st_uid == os.geteuid() and not status.st_mode & 0o022
