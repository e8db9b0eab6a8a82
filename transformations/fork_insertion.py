"""Fork insertion."""

from dataclasses import replace

from onnx_fpga.expansions.fork import Fork
from onnx_fpga.hardware.pipeline import Channel, Kernel, Pipeline


def insert_forks(pipeline: Pipeline) -> Pipeline:
    """Gives each reader of a shared channel a copy of its own, even where one kernel reads the
    channel twice."""
    copies: dict[tuple[Kernel, int], Channel] = {}
    kernels = []
    for kernel in pipeline.kernels:
        inputs = (copies.get((kernel, port), channel) for port, channel in enumerate(kernel.inputs))
        kernels.append(replace(kernel, inputs=tuple(inputs)))
        for channel in kernel.outputs:
            if len(readers := pipeline.readers[channel]) > 1:
                branches = tuple(Channel(channel.stream) for _ in readers)
                copies.update(zip(readers, branches))
                fork = Fork(channel.stream, len(branches))
                kernels.append(Kernel(f"{kernel.name}/fork", fork, (channel,), branches))
    return replace(pipeline, kernels=tuple(kernels))
