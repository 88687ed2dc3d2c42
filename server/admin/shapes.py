"""The shapes of replies."""

from typing import Literal

from engines.loading.task import Task
from server.http.dialect import Shape


class Status(Shape):
    status: str


class Model(Shape):
    id: str
    object: Literal["model"]
    created: int
    owned_by: str
    alias_of: str | None
    state: Literal["unloaded", "loading", "loaded"]
    task: Task | None
    engine: str | None
    dtype: str | None
    device: str | None
    context_length: int | None
    vision: bool | None
    draft: str | None
    memory: dict[str, int] | None


class Models(Shape):
    object: Literal["list"]
    data: list[Model]


class Progress(Shape):
    object: Literal["model.progress"]
    model: str
    stage: str
    file: str | None
    loaded: int
    total: int
    percent: float
