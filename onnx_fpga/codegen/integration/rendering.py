"""Fills in the templates. In them, `@{...}` is a value, and a line that starts with % is Jinja."""

import jinja2

from onnx_fpga.codegen.integration.block import Block
from onnx_fpga.codegen.text import comment, string_literal
from onnx_fpga.codegen.verilog.module import address_bits

# Jinja's own double braces are common in Verilog. A line with % swallows blank lines after it, so
# `{% ... %}` stands where one must stay.
_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    variable_start_string="@{",
    variable_end_string="}",
    line_statement_prefix="%",
    keep_trailing_newline=True,
    undefined=jinja2.StrictUndefined,
)
# A user's text goes through `inert`, and then only in a comment or between Tcl's braces.
_TEMPLATES.filters["inert"] = lambda text: comment(str(text)).removeprefix("// ")
_TEMPLATES.filters["string_literal"] = string_literal
_TEMPLATES.filters["address_bits"] = address_bits


def render(template: str, block: Block, **values: object) -> bytes:
    page = _TEMPLATES.get_template(f"{template}.jinja")
    return page.render(block=block, name=block.name, **values).encode()
