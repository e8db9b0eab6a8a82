"""What a graph of primitives means, in numpy. The front end and the passes are held to it."""

import numpy as np

from onnx_fpga.ir.feedback import Carry, Stack, Unstack
from onnx_fpga.ir.graph import ancestors


def check_graph(graph):
    """Checks every node, and that each tensor is made before it is read."""
    made = {port.tensor for port in graph.inputs}
    for node in graph.nodes:
        node.verify()
        assert all(t in made or t.value is not None for t in node.inputs), node.origin
        made.add(node.output)


def evaluate(graph, feeds):
    """The outputs of the first frame."""
    return _Evaluation(graph, feeds).outputs()


class _Evaluation:
    """A loop runs when the first of its results is wanted."""

    def __init__(self, graph, feeds):
        self._graph = graph
        self._values = {
            port.tensor: np.zeros(port.tensor.shape, port.tensor.dtype)
            if port.link
            else np.reshape(feeds[port.name], port.shape).transpose(port.axes)
            for port in graph.inputs
        }

    def outputs(self):
        for node in self._graph.nodes:
            if isinstance(node.op, Stack):
                self._run_loop(node, node.op)
            elif self._graph.rounds[node.output] == 1:
                self._values[node.output] = node.evaluate([*map(self._value, node.inputs)])
        return {
            port.name: self._value(port.tensor)
            .reshape(port.stream_shape)
            .transpose(np.argsort(port.axes))
            for port in self._graph.outputs
            if not port.link
        }

    def _value(self, tensor, number=0):
        return self._values[tensor] if tensor.value is None else tensor.version(number)

    def _run_loop(self, stack, op):
        graph, values = self._graph, self._values
        sources = {n.output: n.inputs for n in graph.nodes if graph.rounds[n.output] > 1}
        # What each Carry takes back: a round's result, or all of them if they are made elsewhere.
        ends = {}
        for node in graph.nodes:
            if isinstance(node.op, Carry):
                maker = graph.producers.get(end := graph.links[node.inputs[1]])
                ends[node.output] = (
                    maker.inputs[0] if maker and isinstance(maker.op, Stack) else end
                )
        body = ancestors(stack.inputs, sources | {t: (end,) for t, end in ends.items()})
        nodes, items = [n for n in graph.nodes if n.output in body and n.output in sources], []
        starts = {t: values[t].copy().reshape(op.rounds, -1) for t in body & ends.keys()}
        for number in range(op.rounds):
            for node in nodes:
                if isinstance(node.op, Unstack):
                    whole = starts.get(node.inputs[0], self._value(node.inputs[0]))
                    values[node.output] = whole.reshape(node.op.stacked)[number]
                else:
                    values[node.output] = node.evaluate(
                        [self._value(t, number) for t in node.inputs]
                    )
            items.append(self._value(stack.inputs[0], number).reshape(op.item))
            for carried, rows in starts.items():
                made = self._value(ends[carried]).reshape(-1, rows.shape[1])
                rows[number + 1 : number + 2] = made[number % len(made)]
        values[stack.output] = np.stack(items)
