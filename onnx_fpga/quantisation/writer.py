"""Writes a network in fixed point, as ONNX's QuantizeLinear and DequantizeLinear."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import onnx
from onnx import helper

from onnx_fpga.frontend.model.structure import label
from onnx_fpga.ir.types import FLOAT32, Array, DType, extremes
from onnx_fpga.quantisation.editing import Editor, renamed, standard_op
from onnx_fpga.quantisation.formats import FixedPoint, activation_format, quantised_rows
from onnx_fpga.quantisation.loops import CROSSINGS
from onnx_fpga.quantisation.network import Layer, Network, step_name
from onnx_fpga.quantisation.placement import CELL_BITS, JOINING, PICKING, Placement, Site
from onnx_fpga.quantisation.softmax import RESULT_STEP, with_integer_softmax


@dataclass(frozen=True)
class Widths:
    """The bits of each layer's weights, and of the results of each layer and each input."""

    weights: Mapping[str, int]
    activations: Mapping[str, int]


@dataclass(frozen=True)
class Written:
    """A model, and the formats of those of its ports that carry codes."""

    model: onnx.ModelProto
    ports: dict[str, FixedPoint]


class Writer:
    """Writes one network at any widths. It remembers scales, since a search asks for many."""

    def __init__(
        self, network: Network, power_of_two: bool, integer_ports: bool, integer_softmax: bool
    ) -> None:
        self.network, self._power_of_two = network, power_of_two
        self.placement = Placement(network, integer_ports, integer_softmax)
        self.layers = [step for step in network.steps if isinstance(step, Layer)]
        inputs = [info.name for info in network.model.graph.input if info.name in network.spreads]
        ports = [name for name in inputs if integer_ports and name not in network.state]
        self.inputs = [self.placement.site(name) for name in ports]
        self.integer_softmax = integer_softmax
        self.activations, self.weights = cache(self._activations), cache(self._weights)

    @property
    def owners(self) -> list[str]:
        """The inputs and the layers whose results have a width to choose."""
        placement = self.placement
        inner = (site for sites in placement.sites for site in sites)
        sites = *self.inputs, *inner, *placement.ports.values(), *placement.states.values()
        return list(dict.fromkeys(site.owner for site in sites if site.bits is None))

    def is_power_of_two(self, tensor: str) -> bool:
        return self._power_of_two or tensor in self.placement.exact

    def write(self, widths: Widths) -> Written:
        draft, placement = _Draft(self, widths), self.placement
        ports = {site.tensor: draft.take(site) for site in self.inputs}
        states = {name: draft.take(site, is_state=True) for name, site in placement.states.items()}
        for step, sites in zip(self.network.steps, placement.sites):
            draft.add(step, sites)
        ends = {name: draft.format(site) for name, site in placement.ports.items()}
        ends |= {self.network.state[name]: form for name, form in states.items()}
        for name in [name for name in ends if name not in ports | states]:
            draft.quantise(name, ends[name], name)
        ports = ends | ports | states
        draft.editor.nodes = self.network.opened.closed(draft.editor.nodes)
        model = draft.editor.finished()
        for info in (*model.graph.input, *model.graph.output):
            if info.name in ports:
                code = helper.np_dtype_to_tensor_dtype(ports[info.name].dtype)
                info.type.tensor_type.elem_type = code
        return Written(with_integer_softmax(model) if self.integer_softmax else model, ports)

    def _activations(self, tensor: str, bits: int) -> FixedPoint:
        return activation_format(self.network.spreads[tensor], bits, self.is_power_of_two(tensor))

    def _weights(self, layer: Layer, bits: int) -> tuple[Array, Array]:
        """The codes, and one scale or one for each channel. Powers of two share one, so that the
        whole layer has one shift."""
        power_of_two = self.is_power_of_two(layer.output)
        if power_of_two or layer.axis is None:
            codes, scales = quantised_rows(layer.weights.reshape(1, -1), bits, power_of_two)
            return codes.reshape(layer.weights.shape), scales.reshape(())
        rows = np.moveaxis(layer.weights, layer.axis, 0)
        codes, scales = quantised_rows(rows.reshape(len(rows), -1), bits, False)
        return np.moveaxis(codes.reshape(rows.shape), 0, layer.axis), scales


class _Draft:
    """One model while it is written. Tensors go by their names in the float model."""

    def __init__(self, writer: Writer, widths: Widths) -> None:
        self.editor = Editor(writer.network.model)
        self._writer, self._widths = writer, widths
        # A port's name goes to its codes.
        ports = [*(site.tensor for site in writer.inputs), *writer.placement.ports]
        ports += [x for name in writer.placement.states for x in (name, writer.network.state[name])]
        self._names = {name: self.editor.fresh(f"{name}/float") for name in ports}
        self._rounded: dict[tuple[str, FixedPoint], str] = {}
        # The tensors that are known to need no saturating, in a format.
        self._within: set[tuple[str, FixedPoint]] = set()
        # The power of two of which a tensor's values are known to be multiples.
        self._steps: dict[str, float] = {}
        self._probabilities: set[str] = set()

    def take(self, site: Site, is_state: bool = False) -> FixedPoint:
        """Reads an input's codes. Those beyond the width saturate, so the design can be narrow."""
        form, codes, editor = self.format(site), site.tensor, self.editor
        if form.span != extremes(form.dtype) and not is_state:
            # onnxruntime has no Clip for 16 bits.
            dtype = form.dtype if form.dtype.itemsize == 1 else np.dtype(np.int32)
            ends = [editor.constant(f"{codes}/limit", np.array(end, dtype)) for end in form.span]
            codes = self._cast(codes, form.dtype, dtype)
            codes = editor.add("Clip", [codes, *ends], editor.fresh(f"{site.tensor}/saturated"))
            codes = self._cast(codes, dtype, form.dtype)
        self._dequantise(codes, form, site.tensor)
        return form

    def add(self, step: onnx.NodeProto | Layer, sites: list[Site]) -> None:
        if isinstance(step, Layer):
            names = self._names | {sites[0].tensor: self._read(sites[0])}
            self._add_layer(step, renamed(step.node, names), self.format(sites[0]))
        elif step.op_type in CROSSINGS and sites:
            self._add_crossing(step, self.format(sites[0]))
        elif table := self._writer.placement.tables.get(result := step.output[0]):
            table.write(self.editor, self._floats(step.input[0]), self._floats(result))
            self._is_rounded(result, table.result)
        else:
            self._add_node(step, sites)

    def _add_node(self, step: onnx.NodeProto, sites: list[Site]) -> None:
        names = self._names | {site.tensor: self._read(site) for site in sites}
        self.editor.nodes.append(renamed(step, names))
        forms, op = {self.format(site) for site in sites}, standard_op(step)
        picked = step.input[op == "Where" :] if op in JOINING else step.input[:1]
        if op in PICKING and len(forms) == 1 and len(sites) == len(picked):
            self._within.update((name, form) for name in step.output for form in forms)
        if op == "Relu" and step.input[0] in self._steps:
            self._steps[step.output[0]] = self._steps[step.input[0]]
        if op == "Softmax" and self._writer.integer_softmax:
            self._probabilities.add(step.output[0])

    def _add_crossing(self, step: onnx.NodeProto, form: FixedPoint) -> None:
        """Codes go into a loop and out of it, so that no floats do."""
        (source,), (result,), fresh = step.input, step.output, self.editor.fresh
        codes = self.quantise(source, form, fresh(f"{source}/codes"))[0]
        node = renamed(step, {source: codes, result: fresh(f"{result}/codes")})
        node.attribute.append(
            helper.make_attribute("to", helper.np_dtype_to_tensor_dtype(form.dtype))
        )
        self.editor.nodes.append(node)
        self._dequantise(node.output[0], form, result)

    def _floats(self, tensor: str) -> str:
        return self._names.get(tensor, tensor)

    def _dequantise(self, codes: str, form: FixedPoint, tensor: str) -> None:
        inputs = [codes, *self._parameters(tensor, form)]
        self.editor.add("DequantizeLinear", inputs, self._floats(tensor))
        self._is_rounded(tensor, form)

    def _is_rounded(self, tensor: str, form: FixedPoint) -> None:
        self._rounded[tensor, form] = self._floats(tensor)
        self._within.add((tensor, form))

    def format(self, site: Site) -> FixedPoint:
        bits = site.bits or self._widths.activations[site.owner]
        if site.bits == CELL_BITS and (table := self._writer.placement.tables.get(site.origin)):
            return table.result
        if site.origin in self._probabilities:
            return FixedPoint(bits, False, max(2.0**-bits, RESULT_STEP))
        form = self._writer.activations(site.origin, bits)
        # Bits below the last one of a sum would always be zero.
        return replace(form, scale=max(form.scale, self._steps.get(site.origin, 0)))

    def _cast(self, codes: str, old: DType, new: DType) -> str:
        if old == new:
            return codes
        result = self.editor.fresh(f"{codes}/{new.name}")
        return self.editor.add("Cast", [codes], result, to=helper.np_dtype_to_tensor_dtype(new))

    def _parameters(self, tensor: str, form: FixedPoint) -> list[str]:
        return [
            self.editor.constant(f"{tensor}/scale", np.float32(form.scale)),
            self.editor.constant(f"{tensor}/zero", np.zeros((), form.dtype)),
        ]

    def quantise(self, tensor: str, form: FixedPoint, codes: str) -> list[str]:
        """Gives the inputs of the DequantizeLinear that reads the codes."""
        editor, floats = self.editor, self._floats(tensor)
        if form.span != extremes(form.dtype) and (tensor, form) not in self._within:
            ends = [editor.constant(f"{tensor}/limit", form.decode(end)) for end in form.span]
            floats = editor.add("Clip", [floats, *ends], editor.fresh(f"{tensor}/saturated"))
        parameters = self._parameters(tensor, form)
        return [editor.add("QuantizeLinear", [floats, *parameters], codes), *parameters]

    def _read(self, site: Site) -> str:
        tensor, form, fresh = site.tensor, self.format(site), self.editor.fresh
        if (tensor, form) not in self._rounded:
            inputs = self.quantise(tensor, form, fresh(f"{tensor}/codes"))
            result = self.editor.add("DequantizeLinear", inputs, fresh(f"{tensor}/rounded"))
            self._rounded[tensor, form] = result
        return self._rounded[tensor, form]

    def _add_layer(self, layer: Layer, node: onnx.NodeProto, source: FixedPoint) -> None:
        editor, name, bias = self.editor, label(layer.node), layer.bias
        codes, scales = self._writer.weights(layer, self._widths.weights[step_name(layer)])
        stored = editor.constant(f"{name}/codes", codes), editor.constant(f"{name}/scale", scales)
        axis = layer.axis if scales.ndim else None
        weights = editor.add("DequantizeLinear", stored, editor.fresh(f"{name}/weights"), axis=axis)
        node.name, node.input[layer.position] = name, weights
        node.output[0] = result = self._floats(layer.output)
        folded = ("alpha",) if bias is None else ("alpha", "beta")
        kept = [attribute for attribute in node.attribute if attribute.name not in folded]
        del node.attribute[:]
        node.attribute.extend(kept)
        editor.nodes.append(node)
        if self._writer.is_power_of_two(layer.output) and (
            bias is not None or not any(node.input[2:])
        ):
            # With the bias on the sum's own grid, requantising is a shift.
            self._steps[layer.output] = step = source.scale * scales.item()
            bias = None if bias is None else np.rint(bias / step) * step
        if bias is not None:
            offsets = editor.constant(f"{name}/bias", np.asarray(bias, FLOAT32))
            if node.op_type == "MatMul":
                node.output[0] = editor.fresh(f"{name}/sum")
                editor.add("Add", [node.output[0], offsets], result)
            else:
                node.input[2:] = [offsets]
