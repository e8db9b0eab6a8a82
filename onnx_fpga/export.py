"""The whole Verilog export: the block, and what takes it into a project or onto a board."""

from dataclasses import replace

from onnx_fpga.codegen.integration import registers
from onnx_fpga.codegen.integration.bench import bench_files
from onnx_fpga.codegen.integration.block import Block
from onnx_fpga.codegen.integration.mapped import mapped_files
from onnx_fpga.codegen.integration.quartus import quartus_files
from onnx_fpga.codegen.integration.rendering import render
from onnx_fpga.reporting.report import Report
from onnx_fpga.runtime.frames import check_feeds, seeded_feeds
from onnx_fpga.runtime.runners import Runners
from onnx_fpga.runtime.simulator import Simulator

_BENCH_FRAMES = 2


def export_files(
    runners: Runners, report: Report, name: str, has_bench: bool, seed: int = 1
) -> dict[str, bytes]:
    """`seed` is for Quartus's fitter."""
    files = runners.verilog(name)
    block, identity = Block.of(files), registers.identity(runners.code)
    files[f"{name}_hw.tcl"] = render("block_hw.tcl", block, top=name, files=block.files)
    files["datasheet.md"] = render(
        "datasheet.md", block, report=report, registers=registers, identity=identity
    )
    files |= quartus_files(files, report.board, seed)
    if not block.memory:
        files |= mapped_files(
            block, identity, report.patience_cycles, bool(runners.code.program.state)
        )
    return files | (_bench(runners, report, block) if has_bench else {})


def _bench(runners: Runners, report: Report, block: Block) -> dict[str, bytes]:
    """The answers are the C simulator's, which shares no printer with the Verilog."""
    program = runners.code.program
    bytes_ = [spec.name for spec in program.inputs if "int8" in spec.dtype and not spec.span]
    feeds = seeded_feeds(program.inputs, program.trial_frames(_BENCH_FRAMES), bytes_)
    inputs, frames = check_feeds(program.inputs, feeds)
    # A runner of its own starts from zero, and leaves the user's state alone.
    # Seeded data may raise a fault, after which the Verilog still gives the same words.
    with_padding = tuple(replace(spec, padded_batches=None) for spec in program.outputs)
    raw = replace(program, faults=(), outputs=with_padding)
    outputs = Simulator(raw, runners.code.simulator_source).run(feeds)
    values = {s.port: (inputs if s.is_input else outputs)[s.name] for s in block.streams}
    return bench_files(block, frames, values, report.patience_cycles)
