"""Which tool synthesises a design, and whether an optional one is installed."""

from importlib import metadata

from onnx_fpga.errors import SynthesisError

# Each tool, and the target whose code it takes.
TOOLS = {"aoc": "opencl", "quartus": "verilog", "yosys": "verilog"}


def package_version(name: str, extra: str | None = None) -> str:
    """That of an optional package. `extra` is the one of onnx_fpga that brings it, if any does."""
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        wanted = f"'onnx_fpga[{extra}]'" if extra else name
        raise SynthesisError(f"{name} is not installed: pip install {wanted}") from None


def chosen_tool(
    tool: str | None, target: str, report_only: bool, route: bool, seed: int | None
) -> str:
    """Checks the options of a run. Without a `tool`, it is the target's own."""
    tool = ("yosys" if target == "verilog" else "aoc") if tool is None else tool
    if not isinstance(tool, str) or tool not in TOOLS:
        raise SynthesisError(f"unknown tool {tool!r}: use one of {', '.join(TOOLS)}")
    if route and tool != "yosys":
        raise SynthesisError(f"route is an option of yosys; {tool} routes in every full build")
    if report_only and tool != "aoc":
        raise SynthesisError(f"report_only is an option of aoc, and not of {tool}")
    if seed is not None and (type(seed) is not int or seed < 0):
        raise SynthesisError(f"the seed is {seed!r}: use a whole number, 0 or more")
    return tool
