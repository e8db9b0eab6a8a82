"""Decides which tensors become fixed point, and which of the user's widths each one takes."""

from dataclasses import dataclass, replace

import onnx

from onnx_fpga.frontend.model.structure import reads
from onnx_fpga.quantisation.editing import PRODUCTS, standard_op
from onnx_fpga.quantisation.loops import CROSSINGS, ENTER, LEAVE
from onnx_fpga.quantisation.network import Layer, Network, step_name
from onnx_fpga.quantisation.tables import TABLES

# These only pick elements, so their result has the format of their first input.
_MOVES = frozenset({
    "DepthToSpace", "Dropout", "Expand", "Flatten", "Gather", "GlobalMaxPool", "Identity",
    "MaxPool", "ReduceMax", "ReduceMin", "Reshape", "Slice", "SpaceToDepth", "Split", "Squeeze",
    "Tile", "Transpose", "Unsqueeze", *CROSSINGS,
})  # fmt: skip
# These pick from several inputs, which take the format of the result.
JOINING = frozenset({"Concat", "Where"})
PICKING = _MOVES | JOINING
# With one input that varies, these become part of the next requantiser.
_LINEAR = frozenset({"Add", "BatchNormalization", "Clip", "Div", "Mul", "Neg", "Relu", "Sub"})
# These have integer hardware once they read and give fixed point.
_COMBINING = frozenset({
    "Add", "AveragePool", "GlobalAveragePool", "Max", "Min", "Mul", "Pad", "ReduceMean",
    "ReduceSum", "Resize", "Sub", "Sum",
})  # fmt: skip
# These do too, as a table.
_TABLES = frozenset({
    "Abs", "Celu", "Elu", "Erf", "Gelu", "HardSigmoid", "HardSwish", "LeakyRelu", "Mish", "PRelu",
    "Selu", "Sigmoid", "Softplus", "Softsign", "Swish", "Tanh",
})  # fmt: skip
# The widest input for which the compiler builds a table.
_TABLE_BITS = 8
# Errors in a cell add up from step to step, so its values are wide. Times a table's result, or
# times each other at the narrower width, they are still exact in float32.
CELL_BITS, _CELL_FACTOR_BITS = 14, 12


@dataclass(frozen=True)
class Site:
    """A tensor that is read as fixed point. It has the format of `origin`, from which it differs
    only by the movement of elements. Unless its place sets its `bits`, it has the width of the
    results of `owner`: a layer or an input.
    """

    tensor: str
    origin: str
    owner: str
    bits: int | None = None


class Placement:
    """`sites` gives the inputs of each step that are fixed point, in the order of the network's
    steps. `ports` has the model's outputs that are, and `states` its states. `inner` names the
    owners whose results reach a product; the others only reach outputs.

    A *cell* is a cycle with a product on it. `tables` has its Sigmoids and Tanhs, by their results.
    The scales of the tensors in `exact` are powers of two: with those, float32 makes no errors for
    a loop to feed on.
    """

    def __init__(self, network: Network, integer_ports: bool, integer_softmax: bool) -> None:
        self._network, self._integer_softmax = network, integer_softmax
        self._owners = {info.name: info.name for info in network.model.graph.input}
        self._origins: dict[str, str] = {}
        self._ops = {name: _op(step) for step in network.steps for name in _results(step)}
        cells = (x for x in network.cycles if not PRODUCTS.isdisjoint(map(self._ops.get, x)))
        self._cells = set[str]().union(*cells)
        self.tables = {x: TABLES[self._ops[x]] for x in self._cells if self._ops.get(x) in TABLES}
        self._starts = {name: x.start for x in network.opened.carried for name in (x.start, x.last)}
        self._trace()
        ends = network.state.values()
        floats = [name for name in network.outputs if name in network.spreads and name not in ends]
        self.ports = {name: self.site(name) for name in floats if integer_ports}
        self.states = {name: site for name in network.state if (site := self._state_site(name))}
        self.sites: list[list[Site]] = []
        self.inner: set[str] = set()
        self._place()
        self.exact = self._cells | network.inner.keys()
        for step, sites in zip(network.steps, self.sites):
            if _op(step) == LEAVE or not self.exact.isdisjoint(_results(step)):
                self.exact.update(site.origin for site in sites)

    def site(self, tensor: str, bits: int | None = None) -> Site:
        return Site(tensor, self._origins.get(tensor, tensor), self._owners[tensor], bits)

    def _state_site(self, start: str) -> Site | None:
        """A state that counts or averages stays float, since no samples show its range."""
        network, end = self._network, self._network.state[start]
        if start in self._cells:
            return self.site(start, CELL_BITS)
        cycle = next((cycle for cycle in network.cycles if start in cycle), set())
        is_history = all(self._ops[name] in PICKING for name in cycle - network.state.keys())
        is_float = start in network.spreads and end in network.spreads
        return replace(self.site(end), tensor=start) if is_history and is_float else None

    def _place(self) -> None:
        # The tensors that end in fixed point, those among them that end in a product, and those
        # that a cell reads at its own width.
        wanted = {*self.ports, *self._cells, *map(self._network.state.__getitem__, self.states)}
        multiplied, wide = set[str](), set[str]()
        for step in reversed(self._network.steps):
            op, sources, results = _op(step), self._sources(step), _results(step)
            is_wanted = not wanted.isdisjoint(results)
            is_linear = (op in _LINEAR and len(sources) == 1) or results[0] in self.tables
            # A requantiser with a multiplier takes only one input of a cell's width.
            is_linear &= op != "Mul" or results[0] not in self._cells
            rounds = self._reads_fixed_point(op, is_wanted) and not is_linear
            is_wide = not self._cells.isdisjoint(results) and op not in PRODUCTS
            is_wide |= op in PICKING and not wide.isdisjoint(results)
            if start := self._starts.get(results[0]):
                assert not isinstance(step, Layer)
                sources = list(step.input)
                rounds = is_wide = start in self._cells
            if rounds or (is_linear and is_wanted):
                wanted.update(sources)
            if rounds and is_wide:
                wide.update(sources)
            if op in PRODUCTS or not multiplied.isdisjoint(results):
                multiplied.update(sources)
                self.inner.update(self._owners.get(name, name) for name in sources)
            is_joined = op in JOINING and results[0] in self._network.spreads
            like = start or (results[0] if is_joined else None)
            bits = self._bits(op, sources, is_wide)
            sites = (replace(self.site(like or x, bits), tensor=x) for x in sources if rounds)
            self.sites.append(list(sites))
        self.sites.reverse()

    def _bits(self, op: str, sources: list[str], is_wide: bool) -> int | None:
        if op in _TABLES:
            return _TABLE_BITS
        has_gate = any(self._origins.get(name, name) in self.tables for name in sources)
        wide = _CELL_FACTOR_BITS if op == "Mul" and not has_gate else CELL_BITS
        return wide if is_wide else None

    def _reads_fixed_point(self, op: str, gives_fixed_point: bool) -> bool:
        if op in PRODUCTS or op in ("ArgMax", "ArgMin"):
            return True
        if op == "Softmax":
            return self._integer_softmax
        return gives_fixed_point and (op in PICKING or op in _COMBINING or op in _TABLES)

    def _sources(self, step: onnx.NodeProto | Layer) -> list[str]:
        node = step.node if isinstance(step, Layer) else step
        # A product's third input is a bias, which is added to the wide sum.
        inputs = node.input[:2] if _op(step) in PRODUCTS else node.input
        return [name for name in inputs if name in self._network.spreads]

    def _trace(self) -> None:
        """A tensor belongs to the latest product before it, or else to its loop."""
        order = dict.fromkeys(self._owners, 0)
        for number, step in enumerate(self._network.steps, 1):
            results = _results(step)
            read = reads(step.node if isinstance(step, Layer) else step)
            owners = [self._owners[name] for name in sorted(read & self._owners.keys())]
            is_carried = results[0] in self._starts
            if _op(step) in PRODUCTS or (_op(step) == ENTER and (is_carried or not owners)):
                owners = [step_name(step)]
                order[owners[0]] = number
            for name in results if owners else ():
                self._owners[name] = max(owners, key=order.__getitem__)
                if is_carried:
                    self._origins[name] = self._starts[name]
                elif _op(step) in _MOVES and (sources := self._sources(step)):
                    self._origins[name] = self._origins.get(sources[0], sources[0])


def _op(step: onnx.NodeProto | Layer) -> str:
    return standard_op(step.node if isinstance(step, Layer) else step)


def _results(step: onnx.NodeProto | Layer) -> list[str]:
    return [step.output] if isinstance(step, Layer) else list(filter(None, step.output))
