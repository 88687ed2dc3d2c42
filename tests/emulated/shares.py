"""A pytest plugin that leaves each Arm guest its own target, and every other family."""

import os

from engines.native.targets.host import host_targets


def pytest_collection_modifyitems(items):
    own, share = host_targets()[0], int(os.environ["SHARE"])
    families = [item for item in items if item.path.name == "test_families.py"]
    others = set(families[share::2])
    items[:] = [item for item in items if item not in others and _target_of(item) in (None, own)]


def _target_of(item):
    return item.callspec.params.get("target") if hasattr(item, "callspec") else None
