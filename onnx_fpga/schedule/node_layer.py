"""The options for a node that an engine computes."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice, product

from onnx_fpga.errors import LimitError, ScheduleError
from onnx_fpga.expansions import families_for
from onnx_fpga.expansions.engine import Engine, Knobs
from onnx_fpga.expansions.family import Family
from onnx_fpga.expansions.node_engine import NodeEngine, grouped, knob_name
from onnx_fpga.expansions.unrolled import Unrolled, zeros
from onnx_fpga.hardware.blocks.feeds import element_type
from onnx_fpga.hardware.targets import Target
from onnx_fpga.ir.graph import Node
from onnx_fpga.ir.shape import ceil_div
from onnx_fpga.schedule.choices import require_known
from onnx_fpga.schedule.layers import MAX_PERIOD, Layer, Naming
from onnx_fpga.schedule.placement import Placement

# The engines of a family that are weighed for anything but their DSPs: more if there are few
# families. Each is weighed with a few of its loads.
_ENGINES_TRIED, _ENGINES_TRIED_PER_FAMILY = 8, 2
_LOADS_TRIED = 3


def signature(node: Node) -> str:
    """Nodes with one signature differ only in their weights' values, so they cost the same."""
    tensors = [
        (t.dtype, element_type(t), t.shape.size, t.versions, t.value is None) for t in node.inputs
    ]
    return repr((node.op, node.windows, tensors, element_type(node.output), zeros(node)))


def _dsps(engine: NodeEngine) -> float:
    return engine.footprint[0].dsps


def _tried(engine: NodeEngine) -> int:
    return _ENGINES_TRIED_PER_FAMILY if engine.family else _ENGINES_TRIED


class NodeLayer(Layer):
    """A `twin` is an earlier layer with the same signature and the same choices from the user. Its
    options are reused, which saves pricing them again. Unless the user asks for it, a product is
    weighed as Unrolled only where it then takes at least `least_unrolled` cycles."""

    def __init__(
        self,
        naming: Naming,
        node: Node,
        target: Target,
        pins: Knobs,
        twin: NodeLayer | None = None,
        least_unrolled: float = math.inf,
    ) -> None:
        super().__init__(naming, node, [t for t in node.inputs if t.value is None], node.output)
        self._node, self._target, self._twin = node, target, twin
        self._placement = Placement(self.name, node, pins)
        self._pins = self._placement.other_pins
        is_asked = pins.get("engine") == Unrolled.__name__ or "dsp_products" in pins
        self._least_unrolled = 0 if is_asked else least_unrolled
        self._placed: dict[tuple[int, ...], list[Family[NodeEngine]]] = {}
        self._allowed: dict[bool, list[Family[NodeEngine]]] = {}
        self._least: list[tuple[int, int, float]] = []
        self._leanest: dict[tuple[int, bool], list[NodeEngine]] = {}
        self._narrowest: dict[tuple[int, bool], list[Engine]] = {}
        self._widths: dict[NodeEngine, list[Sequence[int]]] = {}
        self._loaded: dict[tuple[NodeEngine, tuple[int, ...]], NodeEngine] = {}
        self._in_logic: dict[NodeEngine, NodeEngine] = {}

    def least_dsps(self, period: int) -> float:
        if self._twin:
            return self._twin.least_dsps(period)
        # The answer for one period holds down to that of the engine which gave it.
        for low, high, dsps in self._least:
            if low <= period <= high:
                return dsps
        found = [loaded[0] for loaded in self._fewest_dsps(period, streams=False, wants_ties=False)]
        best = min(found, key=_dsps, default=None)
        self._least.append(
            (min(best.period, period), period, _dsps(best)) if best else (0, period, math.inf)
        )
        return self._least[-1][2]

    def dsp_bound(self, period: int) -> float:
        if self._twin:
            return self._twin.dsp_bound(period)
        narrowest = (next(family.within(period), None) for family in self._families(False))
        return min((engine.least_dsps for engine in narrowest if engine), default=0)

    def options(self, period: int, streams: bool) -> Sequence[Engine]:
        if self._twin:
            return self._twin.options(period, streams)
        if (period, streams) not in self._leanest:
            self._leanest[period, streams] = [*chain(*self._fewest_dsps(period, streams, True))]
        return self._leanest[period, streams]

    def more_options(self, period: int, streams: bool) -> Sequence[Engine]:
        if self._twin:
            return self._twin.more_options(period, streams)
        if (period, streams) not in self._narrowest:
            options = [*self.options(period, False)]
            for family in self._families(streams):
                fast = self._fast(family, period)
                if (first := next(fast, None)) and not self._floods_dram(first[0], period):
                    # Weights in DRAM multiply the families, so each gets fewer places.
                    tried = ceil_div(_tried(first[0]), 1 + 2 * streams)
                    small = (self._with_loads(e, period) for e in family.least_bulky(period))
                    loads = 1 if streams and first[0].family else _LOADS_TRIED - streams
                    for loaded in (first, *islice(fast, tried - 1), *small):
                        options += loaded[:loads]
            self._narrowest[period, streams] = [*dict.fromkeys(options)]
        return self._narrowest[period, streams]

    def _floods_dram(self, engine: NodeEngine, period: int) -> bool:
        """Whether its suppliers alone take more bandwidth than there is."""
        traffic = sum(supplier.dram_bytes for supplier in chain(*engine.suppliers.values()))
        return traffic > self._target.dram_bytes_per_cycle * period

    def _fewest_dsps(self, period: int, streams: bool, wants_ties: bool) -> list[list[NodeEngine]]:
        """The engines with the fewest DSPs of their kind, each with its loads.

        An engine's `least_dsps` rise with its width, so once they pass the best so far, no wider
        one can do better. Where they are 0, the narrowest few stand for all."""
        best: dict[object, float] = defaultdict(lambda: math.inf)
        found: dict[object, list[list[NodeEngine]]] = defaultdict(list)
        for family in (x for x in self._families(streams) if not x.is_spare):
            count = 0
            for engine in family.within(period):
                # Without a bound, families may trade DSPs for logic, so each keeps its best.
                kind = type(engine) if (least := engine.least_dsps) else family
                seeks_ties = wants_ties and len(found[kind]) < _ENGINES_TRIED
                if least:
                    if math.ceil(least) - seeks_ties >= best[kind]:
                        break
                    if math.ceil(engine.sure_dsps) - seeks_ties >= best[kind]:
                        continue
                elif count == _tried(engine) or (best[kind] == 0 and not seeks_ties):
                    break
                if not (loaded := self._with_loads(engine, period)):
                    continue
                count, dsps = count + 1, _dsps(loaded[0])
                if dsps < best[kind]:
                    best[kind], found[kind] = dsps, [loaded]
                elif dsps == best[kind] and seeks_ties:
                    found[kind].append(loaded)
        return [*chain(*found.values())]

    def _fast(self, family: Family[NodeEngine], period: int) -> Iterator[list[NodeEngine]]:
        return filter(None, (self._with_loads(e, period) for e in family.within(period)))

    def own(self, option: Engine, min_period: int) -> Engine:
        assert isinstance(option, NodeEngine)
        node = replace(self._node, in_dram=option.node.in_dram) if self._twin else option.node
        return replace(option, node=node, min_period=min_period)

    def in_logic(self, option: Engine) -> Engine | None:
        assert isinstance(option, NodeEngine)
        if self._twin:
            return self._twin.in_logic(option)
        if not option.can_use_logic or "multipliers" in self._pins:
            return None
        if option not in self._in_logic:
            self._in_logic[option] = replace(option, in_logic=True)
        return self._in_logic[option]

    def _families(self, streams: bool) -> list[Family[NodeEngine]]:
        """The engines that agree with the user's choices."""
        if streams not in self._allowed:
            families = []
            for node in self._placement.nodes(streams):
                if node.in_dram not in self._placed:
                    own = families_for(self._target, node, self._least_unrolled)
                    self._placed[node.in_dram] = list(own)
                families += self._placed[node.in_dram]
            if not any((family.iterations < MAX_PERIOD).any() for family in families):
                raise LimitError(
                    f"{self._node.origin} needs over {MAX_PERIOD:,} cycles a frame; make it smaller"
                )
            self._allowed[streams] = grouped(self._agreeing(families)) if self._pins else families
        return self._allowed[streams]

    def _agreeing(self, families: Sequence[Family[NodeEngine]]) -> list[NodeEngine]:
        try:
            return self._pinned_engines(chain(*(x.agreeing(self._pins) for x in families)))
        except ScheduleError:
            # To say what the layer can have takes all of its engines, which is slow.
            return self._pinned_engines(chain(*(x.within(MAX_PERIOD) for x in families)))

    def _pinned_engines(self, candidates: Iterable[NodeEngine]) -> list[NodeEngine]:
        engines = [engine for engine in candidates if engine.iterations < MAX_PERIOD]
        if "multipliers" in self._pins:
            engines += [replace(e, in_logic=True) for e in engines if e.can_use_logic]
        knobs: dict[tuple[NodeEngine, tuple[int, ...]], Knobs] = {}
        # Listing every engine's loads is slow, so the other keys narrow the field first.
        others = {k: v for k, v in self._pins.items() if not str(k).startswith("load")}
        named = {engine: engine.choice for engine in engines}
        keys = {key: None for knobs in named.values() for key in (*knobs, "load", "load2")}
        require_known(others, keys, f"layer {self.name!r} of the schedule has no key")
        for engine in self._pinned(named, others):
            for loads in product(*self._load_widths(engine)):
                knobs[engine, loads] = named[engine] | {
                    knob_name("load", n): v for n, v in enumerate(loads)
                }
        if not knobs:
            raise ScheduleError(f"layer {self.name!r} cannot read its inputs with {others}")
        return list(dict.fromkeys(engine for engine, _ in self._pinned(knobs, self._pins)))

    def _load_widths(self, engine: NodeEngine) -> list[Sequence[int]]:
        """The legal input lanes for each ring. For an engine that cannot be fed it is `[[]]`, so
        that no combination exists."""
        if engine not in self._widths:
            widths = [feed.load_widths for feed in (engine.feeds or {}).values() if feed.gather]
            self._widths[engine] = [[]] if engine.feeds is None else widths
        return self._widths[engine]

    def _with_loads(self, engine: NodeEngine, period: int) -> list[NodeEngine]:
        widths = self._load_widths(engine)
        if engine.feeds is None:
            return []
        gathers, usable = [feed.gather for feed in engine.feeds.values() if feed.gather], []
        for number, (choices, gather) in enumerate(zip(widths, gathers)):
            pinned, size = self._pins.get(knob_name("load", number)), gather.view.source.size
            fast = [n for n in choices if size // n <= period and pinned in (None, n)]
            # With a word that holds all that a port reads at once, the ring has the fewest copies.
            whole = [n for n in fast if n % gather.contiguous[1] == 0]
            tried = _LOADS_TRIED if len(widths) == 1 else _LOADS_TRIED - 1
            usable.append([*dict.fromkeys([*whole[:1], *fast])][:tried])
        for loads in product(*usable):
            if (engine, loads) not in self._loaded:
                self._loaded[engine, loads] = engine.loading(loads) if loads else engine
        return [self._loaded[engine, loads] for loads in product(*usable)]
