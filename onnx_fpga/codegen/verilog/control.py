"""Prints a kernel's control.

Each part's counters run a step or two ahead, in stage 0. What they decide waits in stage 1 until
the step's channels are ready. They learn of a wait a cycle late, so the handshake drives none.
"""

from onnx_fpga.codegen.text import indented
from onnx_fpga.codegen.verilog.datapath import Datapath
from onnx_fpga.codegen.verilog.module import Bits, Literal, Signal, number, vector
from onnx_fpga.kernel import control
from onnx_fpga.kernel.kernel import Kernel
from onnx_fpga.kernel.nodes import Node, Place, in_order
from onnx_fpga.kernel.scalars import TRUE, Constant, Control, Scalar
from onnx_fpga.kernel.stages import ISSUE
from onnx_fpga.kernel.words import Word


class Controller(Datapath):
    def start_control(self, kernel: Kernel) -> None:
        self._reset = self.input("rst")
        self._steppers = kernel.find(control.Stepper)
        self._planned: dict[Node, str] = {}
        self._counters: dict[control.Nest, dict[int, str]] = {}
        self._needs: dict[control.Scope, str] = {}
        self._runs: dict[control.Scope, Signal] = {}
        self.parts = {part: self.names.fresh(part.name) for part in kernel.find(control.Part)}

    def declare_parts(self) -> None:
        """A part `steps` when its stage 1 goes ahead, and `plans` another a cycle later."""
        self.line("reg is_primed;", f"always @(posedge {self.clock}) is_primed <= !{self.reset};")
        for part, name in self.parts.items():
            self._runs[part] = self.declare("wire", f"{name}_steps", 1, ISSUE)
            self._runs[part].resets = True
            plans = self._planned[part] = self.declare("reg", f"{name}_plans", 1, None).name
            self.line(f"always @(posedge clk) {plans} <= {self._is_free(part)};")
        self._plans = {s.name: s for s in self.blocks[0].signals}

    def _is_free(self, part: control.Part) -> str:
        return f"!is_primed || {self.whole(self._runs[part])}"

    @property
    def reset(self) -> str:
        return self.whole(self._reset)

    def steps(self, part: control.Part) -> str:
        return self._runs[part].name

    def needs_to(self, scope: control.Scope) -> str | None:
        """Whether the step that waits in stage 1 runs a scope. None if every step does."""
        if isinstance(scope, control.When) and scope not in self._needs:
            part, condition = scope.part, self._condition(scope)
            # It has a register of its own, since the handshake has no time for a multiplexer.
            with self.outside():
                newer = self._planned_copy("will_need", 1, condition, part)
                needed = self._needs[scope] = self.whole(self.declare("reg", "needed", 1, ISSUE))
                following = f"{self._taking(part)} ? {condition} : {newer}"
                self.line(
                    f"always @(posedge clk) if ({self._is_free(part)}) {needed} <= {following};"
                )
        return self._needs.get(scope)

    def runs(self, scope: control.Scope, stage: int) -> str:
        """Whether the step in a stage runs a scope."""
        if scope not in self._runs:
            both = f"{self.steps(scope.part)} && {self.needs_to(scope)}"
            with self.outside():
                self._runs[scope] = self.declare("wire", "runs", 1, ISSUE, both)
            self._runs[scope].resets = True
        return self.read(self.delayed(Bits(self._runs[scope], Place(), 1), stage))

    def make(self, node: Scalar | Word) -> Bits | Literal:
        if not isinstance(node, Control):
            return super().make(node)
        part = next(n for n in in_order([node]) if isinstance(n, control.Part))
        name = self._plan(node)
        hint, width = name if name.isidentifier() else "holds", node.type.bits
        with self.outside():
            newer = self._planned_copy(f"{hint}_newer", width, name, part)
            older = self._planned_copy(f"{hint}_older", width, newer, part)
            waiting = f"{self._taking(part)} ? {newer} : {older}"
            return self.bits_of(
                self.declare("wire", f"{hint}_now", width, ISSUE, waiting), node.type
            )

    def _taking(self, part: control.Part) -> str:
        return self.whole(self._plans[self._planned[part]])

    def _planned_copy(self, hint: str, width: int, value: str, part: control.Part) -> str:
        """A register that takes a value whenever the part plans a step."""
        name = self.whole(self.declare("reg", hint, width, None))
        self.line(f"always @(posedge clk) if ({self._taking(part)}) {name} <= {value};")
        return name

    def _top(self, *lines: str) -> None:
        self.blocks[0].lines += lines

    def _condition(self, scope: control.Scope) -> str:
        """In stage 0."""
        tests: list[str] = []
        while isinstance(scope, control.When):
            tests, scope = [self._plan(scope.condition), *tests], scope.parent
        return " && ".join(tests)

    def _plan(self, node: Control) -> str:
        """A value in stage 0."""
        match node:
            case Constant():
                return number(int(node.value), node.type.bits)
            case control.Position():
                return self._nest(node.nest)[node.level]
            case control.Stepper():
                self._nest(node.nest)
            case control.Within():
                value, kind = self._plan(node.value), node.value.type
                assert kind.low >= 0, "conditions are on counters, which have no sign"
                return " && ".join(f"{value} {s} {number(n, kind.bits)}" for s, n in node.tests)
            case control.All():
                return " && ".join(map(self._plan, node.conditions))
            case control.Not():
                return f"!({self._plan(node.condition)})"
            case control.Until():
                return "1'b1"
            case control.Since() if node not in self._planned:
                name, bits = self.names.fresh("waited"), node.steps.bit_length()
                done = self._planned[node] = f"{name} == {number(node.steps, bits)}"
                counts = f"{self._taking(node.part)} && !({done})"
                counting = f"if ({counts}) {name} <= {name} + {number(1, bits)};"
                self._top(
                    f"reg {vector(bits)}{name};",
                    f"always @(posedge clk) if (rst) {name} <= {number(0, bits)}; else {counting}",
                )
        return self._planned[node]

    def _nest(self, nest: control.Nest) -> dict[int, str]:
        if nest in self._counters:
            return self._counters[nest]
        enable = [self._plan(nest.enable)] * (nest.enable is not TRUE)
        moves = " && ".join(
            filter(None, [self._taking(nest.scope.part), self._condition(nest.scope), *enable])
        )
        names = self._counters[nest] = {level: self.names.fresh(nest.name) for level in nest.levels}
        widths = {level: (nest.counts[level] - 1).bit_length() for level in names}
        starts = {name: number(0, widths[level]) for level, name in names.items()}
        self._top(*(f"reg {vector(widths[level])}{name};" for level, name in names.items()))
        updates, wraps = [], {}
        inner_wrap = ""
        for level in reversed(nest.levels):
            name, bits = names[level], widths[level]
            is_last = f"{name} == {number(nest.counts[level] - 1, bits)}"
            update = f"{name} <= {is_last} ? {number(0, bits)} : {name} + {number(1, bits)};"
            updates.append(f"if ({inner_wrap}) {update}" if inner_wrap else update)
            inner_wrap = wraps[level] = " && ".join(filter(None, [inner_wrap, is_last]))
        for stepper in (stepper for stepper in self._steppers if stepper.nest is nest):
            name = self._planned[stepper] = self.names.fresh(stepper.name)
            self._top(f"reg {vector(stepper.type.bits)}{name};")
            starts[name] = number(stepper.offset, stepper.type.bits)
            updates.append(f"{name} <= {name} + ({self._change(stepper, name, wraps)});")
        resets = " ".join(f"{name} <= {start};" for name, start in starts.items())
        body = [
            f"if (rst) begin {resets} end",
            f"else if ({moves}) begin",
            *indented(updates),
            "end",
        ]
        self._top("always @(posedge clk)", *indented(body))
        return names

    def _change(self, stepper: control.Stepper, name: str, wraps: dict[int, str]) -> str:
        """What a stepper gains. `wraps` says of each level that it and all inside it wrap."""
        bits, modulus = stepper.type.bits, stepper.modulus

        def gain(level: int | None) -> str:
            change = stepper.change(level)
            if modulus.bit_count() < 2 or not change:
                return number(change, bits)
            limit, less = number(modulus - change, bits), number(change - modulus, bits)
            return f"({name} < {limit} ? {number(change, bits)} : {less})"

        text = gain(None)
        for level in stepper.nest.levels:
            text = text if gain(level) == text else f"!({wraps[level]}) ? {gain(level)} : {text}"
        return text
