"""The sections of the report page. Each calls its figures estimated, counted or measured."""

from collections.abc import Mapping, Sequence
from xml.etree.ElementTree import Element

from onnx_fpga.codegen.program import ChannelSpec
from onnx_fpga.hardware.targets import find_target
from onnx_fpga.reporting.page.dataflow import draw_dataflow
from onnx_fpga.reporting.page.markup import Content, bar, table, tag
from onnx_fpga.reporting.report import (
    LayerReport,
    Report,
    clock_text,
    kernel_rows,
    latency_text,
    rate_text,
    remedy,
    slowest,
)
from onnx_fpga.reporting.simulation import KernelCount, Simulation


def summary(report: Report, counted: Simulation | None) -> Element:
    rate = f"frames per second at {clock_text(report)} MHz"
    cards = [
        _card(f"{report.cycles_per_frame:,}", "cycles per frame", "estimated"),
        _card(rate_text(report), rate, "estimated"),
        *[_card(latency_text(report), "ns of latency", "estimated")] * bool(report.latency_cycles),
        _card("Fits" if report.fits else "Does not fit", report.board.name, "estimated"),
    ]
    if counted:
        cards.insert(1, _card(f"{counted.cycles_per_frame:,}", "cycles per frame", counted.basis))
        cards.insert(2, _card(f"{counted.latency_cycles:,}", "cycles of latency", counted.basis))
    facts = (
        f"Limited by: {report.limited_by}. A frame takes {report.macs_per_frame:,} multiply-adds, "
        f"or {report.dsp_efficiency:.2f} per DSP and cycle."
    )
    if report.replicas > 1:
        facts += f" {report.replicas} replicas share the frames; layers are shown for one."
    problems = [] if report.fits else [f"{'; '.join(report.shortages)}. {remedy(report)}."]
    notes = (tag("p.note", note) for note in (*problems, *report.notes))
    return tag("section", tag("div.cards", *cards), tag("p", facts), *notes)


def resources(report: Report) -> Element:
    board, (least_logic, most_logic) = report.board, report.logic_aluts
    room, target = report.room, find_target(report.target, board)
    traffic = round(target.dram_bytes_per_cycle * report.cycles_per_frame)
    rows = []
    for name, low, high, available in (
        ("DSP blocks", report.dsps, report.dsps, board.dsps),
        ("RAM blocks", report.ram_blocks, report.ram_blocks, room.ram_blocks),
        ("Logic (ALUTs)", least_logic, most_logic, int(room.aluts)),
        ("DRAM bytes per frame", report.dram_bytes_per_frame, report.dram_bytes_per_frame, traffic),
    ):
        used = f"{high:,}" if low == high else f"{low:,} to {high:,}"
        parts = {"hot": high} if high > available else {"busy": low, "faint": high - low}
        share = f"{high / available:.0%}" if available else ""
        rows.append((name, used, available, share, bar(available, **parts)))
    about = f"Against what a design can take of {board.name}. No vendor tool was run."
    listing = table(["Resource", "Used", "Available", "Share", ""], rows)
    return _section("Resources", "estimated", about, listing)


def cycles(report: Report) -> Element:
    bottleneck = report.bottleneck
    longest = bottleneck.cycles if bottleneck else 0
    rows = [
        (
            _name(layer),
            layer.engine,
            layer.dsps,
            layer.ram_blocks,
            layer.cycles,
            bar(longest, **{"hot" if layer is bottleneck else "busy": layer.cycles}),
            tag("b.bottleneck", "bottleneck") if layer is bottleneck else "",
        )
        for layer in report.layers
    ]
    about = "All layers run at once, so the slowest sets the pace"
    if bottleneck:
        about += f": {bottleneck.label}, at {longest:,} cycles"
        if level := sum(
            x.cycles == longest and x.macs > 0 for x in report.layers if x is not bottleneck
        ):
            about += f". {level} more of the products {'is' if level == 1 else 'are'} as slow"
    about += "."
    if report.limited_by == "bandwidth":
        about += " Here DRAM bandwidth holds the design back further."
    listing = table(["Layer", "Engine", "DSPs", "RAM", "Cycles", "", ""], rows)
    return _section("Cycles per layer", "estimated", about, listing)


def dataflow(report: Report, channels: Sequence[ChannelSpec]) -> Element:
    about = (
        "Each box is a kernel, and the bottleneck is orange. A channel carries its lanes of values "
        "each cycle, through a FIFO that is that many words deep."
    )
    kernels = kernel_rows(report)
    drawing = draw_dataflow(kernels, channels, slowest(kernels))
    return _section("Dataflow", "exact", about, drawing)


def timeline(report: Report, counted: Simulation | None) -> Element:
    title = "Busy and stalled kernels"
    if counted is None:
        return _section(title, "skipped", "The kernels were not run, so nothing here is counted.")
    rows = [
        (
            _name(layer),
            _first_frame(kernel, counted.latency_cycles),
            kernel.first_frame_done,
            bar(
                kernel.busy_cycles + kernel.stalled_cycles,
                busy=kernel.busy_cycles,
                stalled=kernel.stalled_cycles,
            ),
            round(kernel.busy_cycles),
            round(kernel.stalled_cycles),
        )
        for kernel, layer in zip(counted.kernels, kernel_rows(report))
    ]
    about = (
        "Counted while the generated kernels ran in the simulator, which assumes that every loop "
        "starts an iteration each cycle, and each kernel's estimated latency. The timeline ends "
        "where a kernel finishes a frame sent alone. Its colours are totals: stalls and work "
        "alternate."
    )
    keys = ("stalled", "stalled"), ("busy", "busy"), ("faint", "pipeline latency")
    legend = tag("p", *(tag("span.key", tag(f"i.{kind}"), text) for kind, text in keys))
    headings = ["Kernel", "Timeline of one frame", "Done at", "Steady state", "Busy", "Stalled"]
    return _section(title, "counted", about, legend, table(headings, rows))


def transformations(report: Report) -> Element:
    rows = [
        (change.name, _census(change.removed), _census(change.added))
        for change in report.transformations
    ]
    about = "The net change in nodes of each kind, in the order that the passes ran."
    return _section("Transformations", "exact", about, table(["Pass", "Removed", "Added"], rows))


def _section(title: str, basis: str, about: str, *content: Content) -> Element:
    return tag("section", tag("h2", title, _badge(basis)), tag("p.about", about), *content)


def _badge(basis: str) -> Element:
    return tag(f"span.badge.{basis}", basis)


def _card(figure: str, meaning: str, basis: str) -> Element:
    return tag("div.card", tag("b", figure), meaning, _badge(basis))


def _name(layer: LayerReport) -> Element:
    """Pointing at a label shows the ONNX name."""
    return tag("div.layer", layer.label, title=layer.name)


def _first_frame(kernel: KernelCount, end: int) -> Element:
    running = max(kernel.first_frame_done - kernel.latency_cycles, 0)
    busy = min(kernel.busy_cycles, running)
    return bar(end, stalled=running - busy, busy=busy, faint=kernel.latency_cycles)


def _census(nodes: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {kind}" for kind, count in nodes.items()) or "none"
