"""Reads the reports of Quartus's fitter and timing analyser, of any edition.

A build is the files that share a name, such as top.fit.summary and top.sta.rpt. Any may be absent.
"""

import re
from collections.abc import Iterator
from pathlib import Path

from onnx_fpga.errors import SynthesisError
from onnx_fpga.synthesis.quartus_result import QuartusSynthesis

_REPORT = re.compile(r"(.+)\.(?:fit|sta)\.(?:summary|rpt)")
_CHECK = r"(Setup|Hold|Recovery|Removal|Minimum Pulse Width|Max Skew|Net Delay)"
_DECIMAL = r"-?\d+\.\d+"
# JTAG's clock, which is no part of a design.
_JTAG_CLOCK = "altera_reserved_tck"


def quartus_builds(path: Path) -> list[Path]:
    """The build of a report, or those of a folder of reports, a project or an export. Each is a
    path without the reports' suffixes."""
    places = [path], path.glob("*"), path.glob("output_files/*"), path.glob("*/output_files/*")
    for files in places:
        matches = ((file, _REPORT.fullmatch(file.name)) for file in files if file.is_file())
        if builds := {file.with_name(match[1]) for file, match in matches if match}:
            return sorted(builds)
    return []


def read_quartus(build: Path) -> QuartusSynthesis:
    fit = _text(build, "fit.summary") or _text(build, "fit.rpt")
    facts = _facts(fit)
    if fit and "Fitter Status" not in facts:
        raise SynthesisError(f"the fitter's report of {build} has no status; it may be cut short")
    fitted = not fit or facts["Fitter Status"].startswith("Successful")
    # Beside a failed fit, any timing or bitstream is left from an earlier build.
    summary, report = (_text(build, f"sta.{kind}") * fitted for kind in ("summary", "rpt"))
    facts = _facts(report) | facts
    slacks, clocks = _lowest(_slacks(summary, report)), _lowest(_clocks(report))
    if not fit and not slacks:
        raise SynthesisError(f"the reports of {build} have no figures; they may be cut short")

    def count(*names: str) -> int | None:
        numbers = (re.match(r"\d[\d,]*", facts.get(name, "")) for name in names)
        return next((int(number[0].replace(",", "")) for number in numbers if number), None)

    bitstream = Path(f"{build}.sof")
    return QuartusSynthesis(
        folder=str(build.parent),
        quartus_version=facts.get("Quartus Prime Version", "").removeprefix("Version ") or None,
        part=facts.get("Device", facts.get("Device Name")),
        fitted=fitted,
        alms=count("Logic utilization (in ALMs)"),
        registers=count("Total registers", "Total dedicated logic registers"),
        dsps=count("Total DSP Blocks"),
        ram_blocks=count("Total RAM Blocks"),
        slacks=slacks,
        clocks=clocks,
        bitstream=str(bitstream) if fitted and bitstream.exists() else None,
    )


def _text(build: Path, suffix: str) -> str:
    """Reports are not UTF-8, and Latin-1 takes any byte."""
    path = Path(f"{build}.{suffix}")
    try:
        return path.read_text("latin-1") if path.exists() else ""
    except OSError as error:
        raise SynthesisError(f"cannot read {path}: {error.strerror}") from None


def _facts(text: str) -> dict[str, str]:
    """The first value of each name, from lines like `name : value` or `; name ; value ;`."""
    pairs = re.findall(r"^;?([^;:\n]+) [;:] ([^;\n]+);?$", text, re.MULTILINE)
    return {name.strip(): value.strip() for name, value in reversed(pairs)}


def _rows(report: str, title: str) -> Iterator[tuple[str, list[str]]]:
    """The rows of every table whose title ends so, each with what the title's group matched."""
    table = rf"^; [^;\n]*?{title} Summary *;\n((?:[;+].*\n)+)"
    for matched, body in re.findall(table, report, re.MULTILINE):
        for line in body.splitlines():
            if len(cells := [cell.strip() for cell in line.split(";")[1:-1]]) > 2:
                yield matched, cells


def _slacks(summary: str, report: str) -> Iterator[tuple[str, float]]:
    found = re.findall(rf"^Type *: [^'\n]*?{_CHECK}.*\nSlack *: (\S+)", summary, re.MULTILINE)
    found += [(check, cells[1]) for check, cells in _rows(report, _CHECK)]
    for check, slack in found:
        if re.fullmatch(_DECIMAL, slack):
            yield check.lower(), float(slack)


def _clocks(report: str) -> Iterator[tuple[str, float]]:
    for _, (_, restricted, clock, *_) in _rows(report, "(Fmax)"):
        if (rate := re.fullmatch(rf"({_DECIMAL}) MHz", restricted)) and clock != _JTAG_CLOCK:
            yield clock, float(rate[1])


def _lowest(values: Iterator[tuple[str, float]]) -> dict[str, float]:
    lowest: dict[str, float] = {}
    for name, value in values:
        lowest[name] = min(value, lowest.get(name, value))
    return lowest
