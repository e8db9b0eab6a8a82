"""From a PyTorch module to a design, through PyTorch's own ONNX exporter."""

from collections.abc import Mapping, Sequence
from typing import Any

import onnx

from onnx_fpga.design import Design, design_for
from onnx_fpga.errors import InputError, ModelError, missing_extra
from onnx_fpga.options import Options, takes_options


class TorchDesign(Design):
    """A design that takes tensors as well as arrays, and gives tensors on the CPU."""

    def __init__(self, design: Design) -> None:
        vars(self).update(vars(design))

    def run(
        self, inputs: Mapping[str, Any], runner: str | None = None, **options: Any
    ) -> dict[str, Any]:
        results = super().run(_untracked(inputs), runner, **options)
        return {name: _torch().from_numpy(array) for name, array in results.items()}

    def verify(self, inputs: Any = None, **options: Any) -> Any:
        return super().verify(_untracked(inputs), **options)


@takes_options
def from_torch(module: Any, *examples: Any, options: Options) -> TorchDesign:
    """Compiles a `torch.nn.Module`, as it behaves in evaluation mode.

    `examples` are one frame of each of its inputs, and fix their shapes and types. Options name
    an input as `forward` does, and an output as `Design.outputs` does.
    """
    torch = _torch()
    if not isinstance(module, torch.nn.Module):
        raise ModelError(f"from_torch takes a torch.nn.Module, not {type(module).__name__}")
    if not examples or not all(map(torch.is_tensor, examples)):
        raise InputError("give an example tensor for each input: from_torch(module, x, y)")
    return TorchDesign(design_for(_exported(module, examples), options))


def _torch() -> Any:
    try:
        import onnxscript  # noqa: F401  The exporter needs it, and torch does not install it.
        import torch
    except ImportError as error:
        raise missing_extra(f"from_torch needs torch and onnxscript ({error})", "torch") from None
    return torch


def _exported(module: Any, examples: Sequence[Any]) -> onnx.ModelProto:
    torch, modes = _torch(), [(part, part.training) for part in module.modules()]
    # The exporter would merge two inputs that are given the same tensor.
    distinct = tuple(example.detach().clone() for example in examples)
    try:
        program = torch.onnx.export(module.eval(), distinct, dynamo=True, verbose=False)
    except torch.onnx.OnnxExporterError as error:
        raise ModelError(f"PyTorch cannot export the module: {error.__cause__ or error}") from error
    finally:
        for part, training in modes:
            part.training = training
    model: onnx.ModelProto = program.model_proto
    return model


def _untracked(inputs: Any) -> Any:
    """numpy cannot read a tensor that tracks gradients, or one on another device."""
    if isinstance(inputs, Mapping):
        return {name: _untracked(value) for name, value in inputs.items()}
    return inputs.numpy(force=True) if _torch().is_tensor(inputs) else inputs
