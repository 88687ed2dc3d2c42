"""fp32 products through oneDNN. torch's default is slow on the few rows of a decode step."""

import platform

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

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
    """Only where it has been measured to pay: fp32 on x86-64."""
    where = (model.device.type, model.dtype, platform.machine())
    if where != ("cpu", torch.float32, "x86_64") or not torch.backends.mkldnn.is_available():
        return
    embeddings = model.get_input_embeddings().weight
    # By name, so that each old weight is freed before the next is copied.
    for name in [name for name, module in model.named_modules() if type(module) is nn.Linear]:
        linear = model.get_submodule(name)
        assert isinstance(linear, nn.Linear)
        model.set_submodule(name, _Linear(linear, shared=linear.weight is embeddings))
    for parameter in model.parameters():  # What is left would keep the whole file mapped.
        parameter.data = parameter.data.clone()
