"""Whether a model's download and conversion will fit, before either begins."""

import shutil
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from engines.errors import FetchError
from engines.files.model_files import ModelFiles
from engines.loading.plan import Plan
from engines.loading.sizing import megabytes


class _Need(NamedTuple):
    purpose: str
    size: int
    folder: Path
    setting: str


def check_disk_space(files: ModelFiles, plan: Plan) -> None:
    needs = []
    if missing := [name for name in plan.files if not files.has_fetched(name)]:
        begun = sum(
            part.stat().st_size for part in files.folder.parents[1].glob("blobs/*.incomplete")
        )
        size = sum(files.sizes.get(name, 0) for name in missing) - begun
        needs.append(_Need("download", size, files.folder.parents[1], "HF_HOME"))
    # A stale conversion makes way for its successor.
    if plan.conversion and not plan.conversion.exists():
        if not (folder := next(filter(Path.exists, plan.conversion.absolute().parents), None)):
            raise FetchError(
                f"there is no drive {plan.conversion.anchor}. Set cache_dir to a folder on another"
            )
        size = plan.weight_bytes + plan.unloaded_bytes
        needs.append(_Need("conversion", size, folder, "cache_dir"))
    by_disk = defaultdict[int, list[_Need]](list)
    for need in needs:
        by_disk[need.folder.stat().st_dev].append(need)
    for together in by_disk.values():
        size, free = sum(need.size for need in together), shutil.disk_usage(together[0].folder).free
        if size > free:
            settings = " or ".join(need.setting for need in together)
            raise FetchError(
                f"its {' and '.join(need.purpose for need in together)} would take "
                f"{megabytes(size)} MB of disk, and {free // 10**6} MB are free. "
                f"Free space, or set {settings} to a folder with room"
            )
