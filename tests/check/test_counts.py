"""The estimate agrees with the hardware that the generated source spells out."""

from pathlib import Path

import pytest
from models import parse_model

import onnx_fpga
from onnx_fpga.check import Counts, check_source, count_hardware
from onnx_fpga.codegen.c.printer import private_bytes
from onnx_fpga.hardware.banks import MLAB_DEPTH, banks_of
from onnx_fpga.kernel.circuits import Call
from onnx_fpga.kernel.scalars import Op
from onnx_fpga.kernel.state import Rom
from onnx_fpga.kernel.words import Dot

LENET = Path(__file__).resolve().parents[2] / "demos/data/lenet5.onnx"
DESIGNS = {
    "small lenet": (LENET, 64),
    "large lenet": (LENET, 2048),
    "two streams": (
        parse_model("g (float[8, 32] a, float[32, 8] b) => (float[8, 8] y) { y = MatMul(a, b) }"),
        32,
    ),
    "recurrent": (
        parse_model(
            "g (float[3, 1, 4] x) => (float[3, 1, 1, 8] y) { y = GRU <hidden_size = 8> (x, w, r) }",
            w=(1, 24, 4),
            r=(1, 24, 8),
        ),
        128,
    ),
    "float16": (
        parse_model("g (float16[4, 8] x) => (float16[4, 8] y) { s = Mul(x, x) y = Softmax(s) }"),
        32,
    ),
}


def test_counts_multiply_out_unrolling_and_helpers():
    source = """
typedef struct { float v[4]; } float_x4;
__constant float_x4 weights[2] = {{{1, 2, 3, 4}}, {{5, 6, 7, 8}}};
static float square(float x) { return x * x; }
__kernel void k(int steps) {
    float_x4 __attribute__((memory)) ring[8];
    float_x4 __attribute__((register)) held[3] = {{{0}}};
    for (int step = 0; step < steps; ++step) {
        #pragma unroll
        for (int i = 0; i < 3; ++i) {
            #pragma unroll
            for (int j = 0; j < 4; ++j) {
                held[i].v[j] = ring[step * 2].v[j] * weights[0].v[j];
            }
            held[i].v[0] *= square(weights[1].v[i]);
        }
    }
}"""
    assert count_hardware(source) == {"k": Counts(3 * 4 + 3 * 2, 8 * 128, 3 * 128, 2 * 128)}


@pytest.fixture(scope="module", params=DESIGNS)
def compiled(request):
    """A design, its typed kernels, and the counts of its source."""
    model, dsps = DESIGNS[request.param]
    design = onnx_fpga.compile(model, dsps=dsps)
    kernels = [instance.engine.kernel for instance in design._code._pipeline.instances]
    return design, kernels * design.report().replicas, count_hardware(design.source).values()


def float_multipliers(nodes):
    def own(node):
        if isinstance(node, Call):
            return float_multipliers(node.circuit.nodes)
        if isinstance(node, Dot):
            return node.left.lanes * node.type.is_float
        return isinstance(node, Op) and node.operator == "mul" and node.type.is_float

    return sum(own(node) * node.copies for node in nodes)


def test_source_obeys_every_rule(compiled):
    assert check_source(compiled[0].source) == []


def test_each_kernel_holds_what_its_nodes_say(compiled):
    _, kernels, counts = compiled
    for kernel, counted in zip(kernels, counts, strict=True):
        assert counted.float_multipliers == float_multipliers(kernel.nodes)
        assert counted.memory_bits + counted.register_bits == 8 * private_bytes(kernel)
        roms = kernel.find(Rom)
        assert counted.rom_bits == sum(
            8 * banks_of(r.stored_word).padded_bytes * r.depth for r in roms
        )


def test_report_covers_the_multipliers_and_memories(compiled):
    design, kernels, counts = compiled
    report = design.report()
    assert 0 < sum(counted.float_multipliers for counted in counts) <= report.dsps
    for layer, kernel, counted in zip(report.layers, kernels, counts):
        assert counted.float_multipliers <= layer.dsps, layer.name
        # A shallow memory is built from logic instead of RAM blocks, and one word is wired in.
        # Padding, which is under half of a word, is not built.
        wired = sum(rom.word.bits for rom in kernel.find(Rom) if rom.depth == 1)
        room = layer.ram_blocks * report.board.ram_block_bits + layer.logic_aluts[1] * MLAB_DEPTH
        assert (counted.memory_bits + counted.rom_bits) / 2 - wired <= room, layer.name
