"""Puts the sections together, as a page or as a notebook's output."""

from importlib import resources
from xml.etree.ElementTree import Element, tostring

from onnx_fpga.codegen.program import Program
from onnx_fpga.reporting.page import sections
from onnx_fpga.reporting.page.markup import tag
from onnx_fpga.reporting.report import Report
from onnx_fpga.reporting.simulation import Simulation


def report_page(
    report: Report, program: Program, counted: Simulation | None, measured: Simulation | None
) -> str:
    title = f"A design for {report.board.name}"
    takes, gives = (
        ", ".join(f"{spec.name} {spec.dtype}{spec.shape}" for spec in side)
        for side in (program.inputs, program.outputs)
    )
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        Element("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", title),
        _style(),
    )
    content = tag(
        "main.onnx-fpga",
        tag("h1", title),
        tag("p.about", f"{takes} → {gives}"),
        sections.summary(report, measured or counted),
        sections.resources(report),
        sections.cycles(report),
        sections.dataflow(report, program.channels),
        sections.timeline(report, counted),
        sections.transformations(report),
    )
    return "<!DOCTYPE html>\n" + _html(tag("html", head, tag("body", content), lang="en"))


def notebook_summary(report: Report) -> str:
    """Only what the report already holds, so that showing a design takes no time."""
    parts = sections.summary(report, None), sections.resources(report), sections.cycles(report)
    return _html(tag("div.onnx-fpga", _style(), *parts))


def _style() -> Element:
    style = Element("style")
    style.text = (resources.files("onnx_fpga.reporting.page") / "style.css").read_text("utf-8")
    return style


def _html(element: Element) -> str:
    return tostring(element, encoding="unicode", method="html")
