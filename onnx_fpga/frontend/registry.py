"""Which function lowers which ONNX op."""

from collections.abc import Callable
from typing import Any, TypeAlias

from onnx_fpga.frontend.values.value import Function

# A domain and an op type.
OpKey: TypeAlias = tuple[str, str]
OpTable: TypeAlias = dict[OpKey, Callable[..., Any]]

MICROSOFT = "com.microsoft"
ML = "ai.onnx.ml"
# Early exports of QONNX left the domain empty.
QONNX_DOMAINS = ("qonnx.custom_op.general", "finn.custom_op.general", "onnx.brevitas", "")

BUILT_IN_OPS: OpTable = {}
USER_OPS: OpTable = {}


def canonical_domain(domain: str) -> str:
    return "" if domain == "ai.onnx" else domain


def _registrar(table: OpTable, op_type: str, *domains: str) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        for domain in domains:
            table[canonical_domain(domain), op_type] = function
        return function

    return register


def built_in(op_type: str, domain: str = "") -> Callable[[Function], Function]:
    return _registrar(BUILT_IN_OPS, op_type, domain)


def built_in_qonnx(op_type: str) -> Callable[[Function], Function]:
    return _registrar(BUILT_IN_OPS, op_type, *QONNX_DOMAINS)


def register_op(op_type: str, domain: str = "") -> Callable[[Function], Function]:
    """Adds an op, or replaces a built-in one, for every later import in this process.

    The decorated function takes the node's inputs by position, each a `Value` or None where the
    node omits it, and its attributes by keyword: numbers, strings, constant `Value`s and lists of
    these. It returns a `Value`, or a sequence of them. A node with an attribute that the function
    does not name is refused.

        @register_op("Snake", domain="com.example")
        def snake(x: Value, *, alpha: float = 1.0) -> Value:
            wave = call_op("Sin", x * alpha)
            return x + wave * wave * (1 / alpha)
    """
    return _registrar(USER_OPS, op_type, domain)
