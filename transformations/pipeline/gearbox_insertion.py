"""Width-converter insertion."""

from dataclasses import replace

from onnx_fpga.expansions.gearbox import Gearbox
from onnx_fpga.schedule.pipeline import Channel, Pipeline


def insert_gearboxes(pipeline: Pipeline) -> Pipeline:
    """Puts a gearbox wherever a kernel wants other words than its channel carries."""
    instances = []
    for instance in pipeline.instances:
        inputs = list(instance.inputs)
        for port, (channel, wanted) in enumerate(zip(instance.inputs, instance.engine.inputs)):
            if channel.stream != wanted:
                inputs[port] = Channel(wanted)
                job = f"gearbox{port + 1 if port else ''}"
                gearbox = Gearbox(pipeline.target, channel.stream, wanted)
                instances.append(instance.helper(job, gearbox, [channel], [inputs[port]]))
        instances.append(replace(instance, inputs=tuple(inputs)))
    return replace(pipeline, instances=tuple(instances))
