"""Sweep budgets, boards and synthesis seeds, and find the Pareto front."""

import warnings
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from pathlib import Path

from onnx_fpga.cli import options
from onnx_fpga.errors import Error, missing_extra
from onnx_fpga.hardware.targets import find_target
from onnx_fpga.options import Options
from onnx_fpga.saving.folder import replacing
from onnx_fpga.sweeps.explore import explore
from onnx_fpga.synthesis.aoc import require_aoc
from onnx_fpga.synthesis.quartus import require_quartus
from onnx_fpga.synthesis.tools import TOOLS, chosen_tool

_REQUIRE = {"aoc": require_aoc, "quartus": require_quartus}


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", type=Path, help="an ONNX file")
    parser.add_argument(
        "-o", "--output", type=Path, required=True, metavar="DIR", help="where the sweep is kept"
    )
    parser.add_argument(
        "--board", dest="boards", nargs="+", action="extend", help="boards (default: pac_s10)"
    )
    for name, meaning in (
        ("--dsps", "DSP budgets (default: a ladder up to the whole board)"),
        ("--cycles", "budgets of cycles a frame"),
        ("--seeds", "build each design that fits, once for each seed"),
    ):
        parser.add_argument(
            name, nargs="+", action="extend", type=int, default=[], metavar="N", help=meaning
        )
    parser.add_argument(
        "--tool", choices=TOOLS, help="build each design that fits (with --seeds: as for synth)"
    )
    options.add_options(parser, but=("board", "dsps", "cycles"))
    parser.add_argument("--dask", metavar="ADDRESS", help="run on this Dask scheduler's cluster")


def run(arguments: Namespace) -> int:
    folder, boards, tool = arguments.output, arguments.boards, arguments.tool
    if (tool or arguments.seeds) and not arguments.dask:
        for board in boards or [Options.board]:
            target = find_target(arguments.target, board).name
            if require := _REQUIRE.get(chosen_tool(tool, target, False, False, None)):
                require()
    with _executor(arguments.dask) as executor:
        given = options.given(arguments) | {"seeds": arguments.seeds, "tool": tool}
        sweep = explore(arguments.model, folder, boards, executor=executor, **given)
    with replacing(folder / "sweep.csv") as draft:
        draft.write_text(sweep.to_csv(), "utf-8")
    try:
        sweep.plot(folder / "sweep.png")
    except Error as error:
        warnings.warn(str(error), stacklevel=1)
    print(f"{sweep}\n\nSaved in {folder}")
    return int(any(result.error for result in sweep.results))


@contextmanager
def _executor(address: str | None) -> Iterator[Executor | None]:
    if address is None:
        yield None
        return
    try:
        from distributed import Client
    except ImportError:
        raise missing_extra("--dask needs Dask", "dask") from None
    try:
        client = Client(address)
    except (OSError, ValueError) as error:
        raise Error(f"cannot reach a Dask scheduler at {address}: {error}") from None
    with client:
        yield client.get_executor(pure=False)
