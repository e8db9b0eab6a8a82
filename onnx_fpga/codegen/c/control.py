"""Prints a kernel's counters and conditions as C."""

from onnx_fpga.codegen.c.syntax import c_type
from onnx_fpga.codegen.c.values import Span, ValuePrinter
from onnx_fpga.codegen.text import indented
from onnx_fpga.kernel import control
from onnx_fpga.kernel.kernel import Kernel
from onnx_fpga.kernel.nodes import Node
from onnx_fpga.kernel.scalars import TRUE, Control


class ControlPrinter(ValuePrinter):
    """Counters are variables that move as their scope closes, so conditions can name them."""

    def declare_counters(self, kernel: Kernel) -> list[str]:
        self._tail, self._nests = kernel.tail, kernel.find(control.Nest)
        self._counters = {
            (nest, level): self.names.fresh(nest.name)
            for nest in self._nests
            for level in nest.levels
        }
        self._steppers = {s: self.names.fresh(s.name) for s in kernel.find(control.Stepper)}
        return [
            *(f"int {name} = 0;" for name in self._counters.values()),
            *(f"{c_type(s.type.dtype)} {name} = {s.offset};" for s, name in self._steppers.items()),
        ]

    def print(self, node: Node) -> str | Span:
        match node:
            case control.Position():
                return self._counters[node.nest, node.level]
            case control.Stepper():
                return self._steppers[node]
            case control.Within() | control.All():
                return f"({self.condition(node)})"
            case control.Not():
                return f"!{self.scalar(node.condition)}"
            case control.SinceReset():
                return f"(step >= {node.part.start + node.steps} - past)"
            case control.Since():
                return f"(step >= {node.part.start + node.steps})"
            case control.Until():
                return f"(step < steps - {self._tail - node.part.start + node.steps})"
        return super().print(node)

    def condition(self, node: Control) -> str:
        if isinstance(node, control.All):
            return " && ".join(map(self.condition, node.conditions))
        if not isinstance(node, control.Within):
            return self.scalar(node)
        value = self.scalar(node.value)
        return " && ".join(f"{value} {sign} {bound}" for sign, bound in node.tests)

    def scope_condition(self, scope: control.Scope) -> str:
        if isinstance(scope, control.When):
            return self.condition(scope.condition)
        start, rest = scope.part.start, self._tail - scope.part.start
        return " && ".join(
            [f"step >= {start}"] * bool(start) + [f"step < steps - {rest}"] * bool(rest)
        )

    def advance_counters(self, scope: control.Scope) -> None:
        own = [nest for nest in self._nests if nest.scope is scope]
        # One counter may enable another, so all are asked before any moves.
        enables = {
            nest: self.let("bool", f"{nest.name}_moves", self.condition(nest.enable))
            for nest in own
            if nest.enable is not TRUE
        }
        for nest in own:
            lines = self._carry(nest, nest.levels)
            self.line(
                *([f"if ({enables[nest]}) {{", *indented(lines), "}"] if nest in enables else lines)
            )

    def _carry(self, nest: control.Nest, levels: list[int]) -> list[str]:
        if not levels:
            return self._moves(nest, None)
        name, last = self._counters[nest, levels[-1]], nest.counts[levels[-1]] - 1
        moves, outer = self._moves(nest, levels[-1]), self._carry(nest, levels[:-1])
        if not moves and not outer:
            return [f"{name} = {name} == {last} ? 0 : {name} + 1;"]
        counting, wrapping = indented([f"++{name};", *moves]), indented([f"{name} = 0;", *outer])
        return [f"if ({name} != {last}) {{", *counting, "} else {", *wrapping, "}"]

    def _moves(self, nest: control.Nest, level: int | None) -> list[str]:
        lines = []
        for stepper, name in self._steppers.items():
            if stepper.nest is not nest or not (change := stepper.change(level)):
                continue
            if (modulus := stepper.modulus).bit_count() == 1:
                lines.append(f"{name} = ({name} + {change}) & {modulus - 1};")
            elif modulus:
                lines.append(
                    f"{name} += {name} < {modulus - change} ? {change} : {change - modulus};"
                )
            else:
                lines.append(f"{name} {'+' if change > 0 else '-'}= {abs(change)};")
        return lines
