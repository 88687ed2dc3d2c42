"""Products through oneDNN. torch's default is slow on the few rows of a decode step."""

import platform

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from engines.torch.devices import DTYPES, fast_dtypes

_TYPICAL_ROWS = 8


class _Linear(nn.Module):
    def __init__(self, linear: nn.Linear, *, shared: bool) -> None:
        super().__init__()
        # Laid out for the kernel once, unless that would mean a second copy.
        self._weight = (
            linear.weight
            if shared
            else torch.ops.mkldnn._reorder_linear_weight(linear.weight, _TYPICAL_ROWS)
        )
        self._bias = linear.bias
        self._width = linear.out_features

    def forward(self, rows: Tensor) -> Tensor:
        if not rows.numel():
            return rows.new_empty((*rows.shape[:-1], self._width))
        product: Tensor = torch.ops.mkldnn._linear_pointwise.default(
            rows, self._weight, self._bias, "none", [], ""
        )
        return product


def use_onednn(model: PreTrainedModel) -> None:
    """Only where it has been measured to pay: on x86-64, in a type that the CPU multiplies."""
    where = (model.device.type, platform.machine(), torch.backends.mkldnn.is_available())
    native = [DTYPES[name] for name in fast_dtypes(model.device)]
    if where != ("cpu", "x86_64", True) or model.dtype not in native:
        return
    embeddings = model.get_input_embeddings().weight
    # By name, so that each old weight is freed before the next is copied.
    for name in [name for name, module in model.named_modules() if type(module) is nn.Linear]:
        linear = model.get_submodule(name)
        assert isinstance(linear, nn.Linear)
        model.set_submodule(name, _Linear(linear, shared=linear.weight is embeddings))
    for parameter in model.parameters():  # What is left would keep the whole file mapped.
        parameter.data = parameter.data.clone()
