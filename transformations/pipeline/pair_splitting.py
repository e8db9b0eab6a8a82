"""Puts the two kernels of each pair in its place."""

from dataclasses import replace

from onnx_fpga.expansions.pair import Pair
from onnx_fpga.schedule.pipeline import Channel, Instance, Pipeline


def split_pairs(pipeline: Pipeline) -> Pipeline:
    """It comes last, since timetables know only whole pairs. Those stay in the outline."""
    depths, instances = dict(pipeline.depths), list[Instance]()
    for instance in pipeline.instances:
        if not isinstance(instance.engine, Pair):
            instances.append(instance)
            continue
        first, second, *sizes = instance.engine.halves
        forwards, backwards = (tuple(map(Channel, x)) for x in (first.outputs, second.outputs[1:]))
        depths |= dict.fromkeys(forwards, sizes[0]) | dict.fromkeys(backwards, sizes[1])
        instances.append(instance.helper("store", first, [*instance.inputs, *backwards], forwards))
        outputs = *instance.outputs, *backwards
        instances.append(replace(instance, engine=second, inputs=forwards, outputs=outputs))
    outline = pipeline.outline or pipeline
    return replace(pipeline, instances=tuple(instances), depths=depths, outline=outline)
