"""Width-converter insertion."""

from dataclasses import replace

from onnx_fpga.expansions.gearbox import Gearbox
from onnx_fpga.hardware.pipeline import Channel, Kernel, Pipeline


def insert_gearboxes(pipeline: Pipeline) -> Pipeline:
    """Puts a gearbox wherever a kernel wants other words than its channel carries."""
    kernels = []
    for kernel in pipeline.kernels:
        inputs = list(kernel.inputs)
        for port, (channel, wanted) in enumerate(zip(kernel.inputs, kernel.stage.inputs)):
            if channel.stream != wanted:
                inputs[port] = Channel(wanted)
                name = f"{kernel.name}/gearbox{port + 1 if port else ''}"
                kernels.append(
                    Kernel(name, Gearbox(channel.stream, wanted), (channel,), (inputs[port],))
                )
        kernels.append(replace(kernel, inputs=tuple(inputs)))
    return replace(pipeline, kernels=tuple(kernels))
