"""The views of the latest images, since every turn of a chat sends its images again."""

import threading
from collections import OrderedDict
from collections.abc import Hashable, Sequence

from engines.types import View


class RecentViews:
    def __init__(self, most_bytes: int) -> None:
        self._room = most_bytes
        self._views = OrderedDict[Hashable, Sequence[View]]()
        self._lock = threading.Lock()

    def get(self, key: Hashable) -> Sequence[View] | None:
        with self._lock:
            if key in self._views:
                self._views.move_to_end(key)
            return self._views.get(key)

    def put(self, key: Hashable, views: Sequence[View]) -> None:
        with self._lock:
            self._room += _cost(self._views.pop(key, ())) - _cost(views)
            self._views[key] = views
            while self._room < 0:
                self._room += _cost(self._views.popitem(last=False)[1])


def _cost(views: Sequence[View]) -> int:
    return sum(view.pixels.nbytes for view in views)
