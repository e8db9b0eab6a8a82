"""The designs that a chip has room for, by frame time."""

import math
from bisect import bisect_left, bisect_right
from dataclasses import dataclass, replace
from functools import cached_property

from onnx_fpga.expansions.queue import Queue
from onnx_fpga.hardware.targets import Target
from onnx_fpga.ir.stream import Stream
from onnx_fpga.ir.types import FLOAT32
from onnx_fpga.schedule.layers import MAX_PERIOD, Layer
from onnx_fpga.schedule.pipeline import Pipeline
from onnx_fpga.schedule.plan import Amounts, Menu, Plan, Planner

COMPUTE, BANDWIDTH = "compute", "bandwidth"
# For each of `Amounts`: the limit's name in a report, and its unit.
_KINDS = (
    (COMPUTE, "DSPs"),
    ("RAM", "RAM blocks"),
    ("logic", "ALUTs of logic"),
    (BANDWIDTH, "bytes a frame of DRAM bandwidth"),
)
# Where more than DSPs limit a design, these periods are tried. They are the same for any budget.
_PERIODS = sorted({min(math.ceil(1.01**n), MAX_PERIOD) for n in range(2100)})
# Periods share a menu in strides. After the hopeful ones, it is asked whether any design fits.
_STRIDE, _STRIDES, _HOPEFUL_STRIDES = 16, 8, 3
# A long skip connection takes about this many times a spill's RAM, and this share of them spill.
_WAITING, _SPILLING, _MOST_KEPT = 1.5, 0.75, 0.2
_SPARE_SHARE, _IDLE, _RELEASED = 0.005, 0.08, 0.7
# What a large problem's relaxation leaves of the chip, so that whole options fit.
_SLACK = 0.015
_NOTHING = Amounts(0, 0, 0, 0, 0)


@dataclass(frozen=True)
class Design:
    """It was planned for `allowed` cycles a frame. `limit` is what keeps it from being faster."""

    plan: Plan
    replicas: int
    cycles: float
    allowed: float
    limit: str = COMPUTE

    @property
    def dsps(self) -> float:
        return self.plan.used.dsps * self.replicas


class Frontier:
    """The smallest design has `replicas`. At most `in_logic` DSPs are saved by moving products."""

    def __init__(
        self, planner: Planner, target: Target, replicas: int, in_logic: float, dsp_weight: float
    ) -> None:
        self.planner, self.target = planner, target
        self.room = target.room._replace(aluts=target.room.aluts / target.logic_range[1])
        self._replicas, self._in_logic = replicas, in_logic
        self._dsp_price = dsp_weight / max(self.room.dsps, 1)
        self._ram_blocks: float = self.room.ram_blocks
        self._aluts, self._spilled_bytes = self.room.aluts, 0.0
        self._streams = self._knows_fifos = False
        self._least = _NOTHING

    @cached_property
    def _for_fifos(self) -> Amounts:
        """What is set aside once weights stream, until a design shows what its FIFOs take. Layers
        then work in tiles, so a skip connection waits for up to a frame, or else it spills."""
        spill = Queue(self.target, Stream(FLOAT32, 1024, 1, 1), 1024, 64).cost
        blocks = aluts = traffic = 0.0
        for layer in (layer for layer in self.planner.layers if len(layer.inputs) > 1):
            bits = min(tensor.shape.size * tensor.bits for tensor in layer.inputs)
            frame = bits / self.target.board.ram_block_bits
            blocks += min(frame, _WAITING * spill.ram_blocks)
            if frame > _WAITING * spill.ram_blocks:
                aluts += _SPILLING * spill.aluts
                traffic += _SPILLING * bits / 8
        room = self.room
        blocks = min(blocks, room.ram_blocks * _MOST_KEPT)
        aluts = min(aluts, room.aluts * _MOST_KEPT)
        return Amounts(0, blocks, aluts, traffic, 0)

    def least_dsps(self, budget: float) -> dict[Layer, float]:
        """Those of each layer in the smallest design, with products in logic only if the budget
        calls for it."""
        least = {layer: layer.least_dsps(MAX_PERIOD) for layer in self.planner.layers}
        is_over = sum(least.values()) * self._replicas > budget
        if is_over and self._in_logic and (menu := self.planner.menu(MAX_PERIOD)):
            plan = menu.plan(Amounts(1, 0, 0, 0, 0), Amounts(in_logic=self._in_logic))
            least = {x: own.footprint[0].dsps for x, own in plan.options.items()} if plan else least
        return {layer: dsps * self._replicas for layer, dsps in least.items()}

    def refit(self, design: Design, finished: Pipeline, cycles: int | None) -> bool:
        """Learns from a finished design what its FIFOs take, on the chip and of the bandwidth.
        False if that changes nothing."""
        _, *shares = self.target.shares(finished.resources)
        in_time = finished.dram_cycles <= (cycles or 1.03 * max(design.cycles, design.allowed))
        learn = self._release_room if max(shares) <= 1 and in_time else self._leave_room
        return learn(design, finished)

    def _leave_room(self, design: Design, finished: Pipeline) -> bool:
        """Sets aside what a finished design used beyond its plan."""
        before = self._ram_blocks, self._aluts, self._spilled_bytes
        planned, used, room = design.plan.used, finished.resources, self.room
        self._spilled_bytes = max(finished.dram_bytes - planned.dram_bytes, 0)
        if (excess := used.ram_blocks - room.ram_blocks) > 0 or self._spilled_bytes:
            spare = room.ram_blocks * _SPARE_SHARE * (excess > 0)
            self._ram_blocks = planned.ram_blocks * design.replicas - excess - spare
            self._knows_fifos = True
        if (logic := used.aluts - room.aluts) > 0 or self._spilled_bytes:
            spare = room.aluts * _SPARE_SHARE * (logic > 0)
            self._aluts = min(planned.aluts * design.replicas - logic - spare, room.aluts)
        is_smallest = planned.ram_blocks <= self._least.ram_blocks and used.aluts <= room.aluts
        return before != (self._ram_blocks, self._aluts, self._spilled_bytes) and not is_smallest

    def _release_room(self, design: Design, finished: Pipeline) -> bool:
        """Gives back most of what was set aside for FIFOs and not used, if that is much of what
        held the design back."""
        planned, used, room = design.plan.used, finished.resources, self.room
        blocks, aluts = room.ram_blocks - used.ram_blocks, room.aluts - used.aluts
        spare = {"RAM": blocks / room.ram_blocks, "logic": aluts / room.aluts}
        if self._knows_fifos or not self._streams:
            return False
        if not any(name in design.limit and share > _IDLE for name, share in spare.items()):
            return False
        self._ram_blocks = planned.ram_blocks * design.replicas + blocks * _RELEASED
        self._aluts = planned.aluts * design.replicas + aluts * _RELEASED
        self._spilled_bytes = max(finished.dram_bytes - planned.dram_bytes, 0)
        self._knows_fifos = True
        return True

    def fastest(self, replicas: int, dsps: float, floor: float, reason: str) -> Design:
        """No faster than `floor` cycles a frame, which it may be for `reason`."""
        lowest = min(max(math.ceil(floor * replicas), 1), MAX_PERIOD)
        period = self.least_period(lowest, dsps // replicas + self._in_logic)
        if design := self.lean(period, replicas, dsps):
            return replace(design, limit=reason if period == lowest else COMPUTE)
        place = self._first_place(period, replicas, dsps)
        if place == len(_PERIODS):
            self._ease(dsps)
            place = self._first_place(period, replicas, dsps)
        # A relaxation found that place. If whole options do not fit there, they will further on.
        places = (min(place + (1 << n) - 1, len(_PERIODS) - 1) for n in range(13))
        designs = (self.design(_PERIODS[n], replicas, dsps, priced=period) for n in places)
        design = next(filter(None, designs))
        lacks = self.shortages(max(_PERIODS[max(place - 1, 0)], period), replicas, dsps, period)
        return replace(design, limit=" and ".join(sorted(lacks)) or COMPUTE)

    def least_period(self, low: int, dsps: float) -> int:
        """The least from `low` on for which these DSPs are enough."""

        def is_enough(period: int) -> bool:
            return self.planner.least_dsps(period, dsps) <= min(dsps, 2**64)

        # The answer is usually close, and far periods would have other engines to price.
        high, growth = low, 1.1
        while high < MAX_PERIOD and not is_enough(high):
            low, high = high + 1, min(math.ceil(high * growth), MAX_PERIOD)
            growth = min(growth**2, 4)
        return bisect_left(range(high), True, low, key=is_enough)

    def _first_place(self, least: int, replicas: int, dsps: float) -> int:
        """The first of the periods that has a design. A larger budget passes every test that a
        smaller one does, and so never ends at a later place."""

        def is_enough(period: int) -> bool:
            return period >= least and bool(self.design(period, replicas, dsps, False, least))

        # Each stride has engines of its own to price, so near ones go first.
        low = bisect_left(_PERIODS, least)
        for stride in range(_STRIDES if self._least is _NOTHING else 1):
            if stride == _HOPEFUL_STRIDES and not is_enough(MAX_PERIOD):
                break
            high = min((low // _STRIDE + 1) * _STRIDE, len(_PERIODS)) - 1
            if is_enough(_PERIODS[high]):
                return bisect_left(_PERIODS, True, high // _STRIDE * _STRIDE, high, key=is_enough)
            low = min(high + 1, len(_PERIODS) - 1)
        if not is_enough(MAX_PERIOD):
            return len(_PERIODS)
        return bisect_left(_PERIODS, True, low, key=is_enough)

    def _ease(self, dsps: float) -> None:
        """No design fits. Limits give way to the smallest one, and the report will say so."""
        limits = self._limits(MAX_PERIOD, self._replicas, dsps, streams=True)
        prices = Amounts(0, 1 / self.room.ram_blocks, 1 / self.room.aluts, 0, 0)
        menu = self._wide_menu(MAX_PERIOD, self._replicas)
        assert menu is not None
        plan = menu.plan(prices, Amounts(limits.dsps, in_logic=limits.in_logic))
        assert plan is not None
        self._least = plan.used

    def lean(self, period: int, replicas: int, dsps: float) -> Design | None:
        """A design from the options with the fewest DSPs."""
        period, most = min(period, MAX_PERIOD), dsps // replicas + self._in_logic
        if self.planner.least_dsps(period, most) > most:
            return None
        return self._solve(self.planner.menu(period), period, replicas, dsps, is_final=True)

    def design(
        self,
        period: int,
        replicas: int,
        dsps: float,
        is_final: bool = True,
        priced: int = MAX_PERIOD,
    ) -> Design | None:
        period, most = min(period, MAX_PERIOD), dsps // replicas + self._in_logic
        if not self._streams:
            if self.planner.least_dsps(period, most) > most:
                return None
            if design := self._solve(self.planner.menu(period), period, replicas, dsps, is_final):
                return design
        return self._solve(
            self._wide_menu(period, replicas, priced), period, replicas, dsps, is_final
        )

    def _wide_menu(self, period: int, replicas: int, priced: int = MAX_PERIOD) -> Menu | None:
        """Weights stay on chip until its RAM is short. From then on there are many more engines to
        price, so periods that are close, and no less than `priced`, share a menu."""
        if not self._streams and (lean := self.planner.menu(period)):
            needed = lean.usual(self._prices(period)).ram_blocks * replicas
            self._streams = needed > self._ram_blocks
        if self._streams and priced < period:
            period = max(
                _PERIODS[(bisect_right(_PERIODS, period) - 1) // _STRIDE * _STRIDE], priced
            )
        return self.planner.menu(period, True, self._streams)

    def _solve(
        self, menu: Menu | None, period: int, replicas: int, dsps: float, is_final: bool
    ) -> Design | None:
        if menu is None:
            return None
        limits = self._limits(period, replicas, dsps, menu.streams)
        slack = _SLACK * (self._least is _NOTHING and period < MAX_PERIOD)
        if (plan := menu.plan(self._prices(period), limits, is_final, slack)) is None:
            return None
        traffic = (plan.used.dram_bytes + self._spilled_bytes) / self.target.dram_bytes_per_cycle
        return Design(plan, replicas, max(plan.period / replicas, traffic), period / replicas)

    def _prices(self, period: int) -> Amounts:
        """Shares of what there is. A product that is moved still pays for its DSP, so it moves
        only if it must."""
        room, bandwidth = self.room, self.target.dram_bytes_per_cycle * period
        dsp = self._dsp_price
        return Amounts(dsp, 1 / room.ram_blocks, 1 / room.aluts, 1 / bandwidth, 1.05 * dsp)

    def _limits(self, period: int, replicas: int, dsps: float, streams: bool) -> Amounts:
        """For one replica."""
        kept = self._for_fifos if streams and not self._knows_fifos else _NOTHING
        traffic = self.target.dram_bytes_per_cycle * period / replicas
        traffic -= self._spilled_bytes + min(kept.dram_bytes, traffic * _MOST_KEPT)
        eased = self._least if replicas == self._replicas else _NOTHING
        return Amounts(
            dsps // replicas,
            max((self._ram_blocks - kept.ram_blocks) / replicas, eased.ram_blocks),
            max((self._aluts - kept.aluts) / replicas, eased.aluts + 1),
            math.inf if period == MAX_PERIOD else traffic,
            self._in_logic,
        )

    def shortages(
        self, period: int, replicas: int, dsps: float, priced: int = MAX_PERIOD
    ) -> dict[str, str]:
        """Why a period has no design, by the name of each limit."""
        period = min(period, MAX_PERIOD)
        least = self.planner.least_dsps(period)
        if least == math.inf:
            stuck = next(x for x in self.planner.layers if x.least_dsps(period) == math.inf)
            return {COMPUTE: f"layer {stuck.name!r} cannot be made that fast"}
        if least > dsps // replicas + self._in_logic:
            return {COMPUTE: f"it needs {least * replicas:,.0f} DSPs, and {dsps:,.0f} can be used"}
        menu = self._wide_menu(period, replicas, priced)
        assert menu is not None
        limits = self._limits(period, replicas, dsps, menu.streams)
        return {
            name: f"it needs {math.ceil(needed * replicas):,} {unit}, and {most * replicas:,.0f} "
            "can be used"
            for (name, unit), needed, most in zip(_KINDS, menu.needs(limits), limits)
            if needed > most
        } or {COMPUTE: "no choice of engines keeps within all of the chip's limits"}
