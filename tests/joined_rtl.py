"""Builds many designs into one Verilator program, since a build costs far more than a short run.

The designs stand side by side behind one set of ports. A run gives the clock to one of them, and
is otherwise that of the `rtl` runner.
"""

import hashlib
import re
from dataclasses import asdict, dataclass
from functools import cache

from onnx_fpga.codegen.integration.block import Block
from onnx_fpga.errors import DeadlockError
from onnx_fpga.runtime.rtl.harness import TOP, harness_files
from onnx_fpga.runtime.rtl.runner import Conditions, RtlRunner
from onnx_fpga.runtime.rtl.verilator import build_bench


@dataclass(frozen=True)
class _Choice(Conditions):
    block: int = 0


class _JoinedRunner(RtlRunner):
    def _bench(self, has_data):
        return self.bench

    def _deadlock(self, flags):
        return DeadlockError("the design stands still; build it alone to see where")


def share_one_build(designs, conditions=None):
    """From now on, `runner="rtl"` runs each design in one program that holds them all. Those that
    use DRAM must have ports of one width."""
    exports = [design._runners.verilog() for design in designs]
    sources, blocks, numbers = {}, {}, []
    for design, files in zip(designs, exports):
        own = harness_files(files, design._code.program, has_data=True)
        top = _add_modules(_without_labels(own, design._code.program), sources)
        blocks.setdefault(top, (Block.of(files), own))
        numbers.append(list(blocks).index(top))
    harnesses = [own for _, own in blocks.values()]
    sources |= {
        f"{TOP}.v": _side_by_side({top: block for top, (block, _) in blocks.items()}),
        "ports.h": _chosen_macros([own["ports.h"].decode() for own in harnesses]),
        "bench.vlt": _shared_settings(harnesses[0]["bench.vlt"].decode()),
    }
    bench = build_bench({n: x.encode() for n, x in sources.items()}, TOP, False, optimises=False)
    for design, files, number in zip(designs, exports, numbers):
        choice = _Choice(**asdict(conditions or Conditions()), block=number)
        runner = _JoinedRunner(design._code.program, design.report(), files, choice)
        runner.bench, design._runners._started["rtl"] = bench, runner


def _without_labels(files, program):
    """Comments go, and kernels and channels keep only their numbers. Many designs differ in
    nothing else."""
    plain = {kernel.name: f"k{n}" for n, kernel in enumerate(program.kernels)}
    plain |= {channel.name: f"c{n}" for n, channel in enumerate(program.channels)}
    names = "|".join(sorted(plain, key=len, reverse=True))
    pattern = re.compile(rf"//.*|(?:\b|(?<=\bnetwork_))({names})(?![^\W_])" if names else "//.*")

    def bare(text):
        return pattern.sub(lambda match: plain.get(match[0], ""), text)

    return {bare(name): bare(data.decode()) for name, data in files.items()}


def _add_modules(files, sources):
    """Names each module and image by its content, so that equal ones are built once. Gives the
    name of the design's top module."""

    @cache
    def added(file):
        stem, suffix = file.rsplit(".", 1)

        def renamed(match):
            if match[0] in files:
                return f"{added(match[0])}.mem"
            is_used = match[0] != stem and f"{match[0]}.v" in files
            return added(f"{match[0]}.v") if is_used else match[0]

        text = re.sub(r"\bnetwork\w*(\.mem)?", renamed, files[file])
        name = f"h{hashlib.sha256(text.encode()).hexdigest()[:12]}_{stem}"
        sources[f"{name}.{suffix}"] = text.replace(f"module {stem} ", f"module {name} ")
        return name

    return added("network.v")


def _side_by_side(blocks):
    signals = [signal for block in blocks.values() for signal in block.signals]
    widest = {signal.name: signal for signal in sorted(signals, key=lambda signal: signal.bits)}
    ports = [
        f"{'input' if s.is_input else 'output'} [{s.bits - 1}:0] {n}" for n, s in widest.items()
    ]
    lines = [f"module {TOP} ({', '.join(['input clk, input rst, input [31:0] which', *ports])});"]
    choices = {name: "" for name, signal in widest.items() if not signal.is_input}
    for n, (top, block) in enumerate(blocks.items()):
        joined = [f".clk(clk && which == {n})", ".rst(rst)"]
        for signal in block.signals:
            wire = signal.name if signal.is_input else f"block{n}_{signal.name}"
            joined.append(f".{signal.name}({wire}[{signal.bits - 1}:0])")
            if not signal.is_input:
                lines.append(f"wire [{signal.bits - 1}:0] {wire};")
                choices[signal.name] += f"which == {n} ? {wire} : "
        lines.append(f"{top} block{n} ({', '.join(joined)});")
    lines += [f"assign {name} = {choice}0;" for name, choice in choices.items()]
    return "\n".join([*lines, "endmodule", ""])


def _chosen_macros(headers):
    """Each macro of `ports.h` stands for that of the chosen design."""
    macros = [dict(re.findall(r"#define (\w+) ?(.*)", header)) for header in headers]
    lines = ['#define WHICH (top.which = option("block"))', "#define CHANNELS"]
    for name in sorted({name for own in macros for name in own} - {"CHANNELS"}):
        if name in ("INPUTS", "OUTPUTS"):
            *values, otherwise = (
                f"std::vector<Stream>{{{own[name]}}}" for own in [*macros, {name: ""}]
            )
        else:
            values, otherwise = [own.get(name, "0") for own in macros], "0"
        choices = "".join(f"WHICH == {n} ? {value} : " for n, value in enumerate(values))
        lines.append(f"#define {name} ({choices}{otherwise})")
    return "\n".join([*lines, ""])


def _shared_settings(settings):
    """Those for the units that designs have in common, whose names now have a prefix."""
    kept = (line for line in settings.splitlines(True) if "public_flat_rd" not in line)
    return "".join(kept).replace('-module "', '-module "*')
