"""Like blocks on one block's hardware, and caches in DRAM."""

import numpy as np
import pytest
from designs import HAS_EMULATOR, RUNNERS, assert_keeps_its_estimate, assert_sound, build, engines
from evaluation import check_graph, evaluate
from models import assert_close, parse_model, reference, seeded, seeded_feeds
from streams import STATE, assert_streams, streamed_frames, streaming

import onnx_fpga
from onnx_fpga import compiler
from onnx_fpga.compiler import transform
from onnx_fpga.errors import FaultError
from onnx_fpga.frontend import import_model
from onnx_fpga.hardware.targets import find_target
from onnx_fpga.ir.feedback import Carry
from onnx_fpga.ir.formula import Formula
from onnx_fpga.ir.types import INT32
from onnx_fpga.transformations.graph.forms.block_sharing import share_blocks
from onnx_fpga.transformations.graph.forms.formula_merging import merge_formulas
from onnx_fpga.transformations.graph.memory import caches
from onnx_fpga.transformations.pipeline.kernel_fusion import fuse_kernels

_BLOCK = "[product{n}] p{n} = MatMul(x{n}, w{n})  r{n} = Relu(p{n})  x{m} = Add(x{n}, r{n})"


def stack(block=_BLOCK, count=5, size=8, inputs="", outputs="", own=None, start="", end=""):
    """`block` makes x{m} from x{n}. `own` gives the constants of one block."""
    numbers = range(count)
    weights = {f"w{n}": seeded((size, size), seed=n) / size for n in numbers}
    weights |= {f"{k}{n}": v for n in numbers for k, v in (own(n) if own else {}).items()}
    body, ins, outs = (
        " ".join(text.format(n=n, m=n + 1, size=size) for n in numbers)
        for text in (block, inputs, outputs)
    )
    text = f"""g (float[2, {size}] x0, float[2, {size}] side {ins}) => (y {outs}) {{
        {start} {body} {end or f"y = ReduceMax(x{count}, axis)"} }}"""
    return parse_model(text, axis=np.array([0]), **weights)


def rounds_of(design):
    return {
        x.name: x.rounds for x in design.report().layers if x.engine in ("MatVec", "Stationary")
    }


def shared(model):
    graph, _ = transform(import_model(model), find_target("opencl", "pac_s10"))
    return share_blocks(graph)


@pytest.mark.parametrize(
    ("model", "rounds"),
    [
        (stack(), 5),
        (stack(count=2), 2),
        (stack(_BLOCK.replace("Relu(p{n})", "Mul(p{n}, side)")), 5),
        (stack(_BLOCK.replace("Relu(p{n})", "Mul(p{n}, e{n})"), inputs=", float[2, 8] e{n}"), 5),
        (stack(outputs=", r{n}"), 5),
        (stack(end="t = Softmax(x5)  y = Mul(x2, t)"), 5),
        (
            stack(
                _BLOCK.replace("Relu(p{n})", "Max(p{n}, k{n})"),
                own=lambda n: {"k": np.float32(n / 9 - 0.3)},
            ),
            5,
        ),
        (stack(_BLOCK.replace("MatMul(x{n}, w{n})", "MatMul(x{n}, w0)")), 5),
        (stack(_BLOCK.replace("x{m} = Add(x{n}, r{n})", "x{m} = Identity(r{n})")), 5),
        (
            stack(
                _BLOCK.replace(
                    "r{n} = Relu(p{n})", "s{n} = ReduceSum(p{n}, last0) r{n} = Mul(s{n}, k{n})"
                ),
                own=lambda n: {"k": np.float32(n / 9 - 0.3), "last": np.array([1])},
            ),
            5,
        ),
    ],
)
def test_like_blocks_become_a_loop_that_means_the_same(model, rounds):
    graph, feeds = shared(model), seeded_feeds(model)
    check_graph(graph)
    assert [graph.rounds[x.output] for x in graph.nodes if x.op.multiply_adds] == [rounds]
    assert_close(evaluate(graph, feeds), reference(model, feeds))


def test_blocks_may_hand_on_several_tensors():
    block = """[product{n}] p{n} = MatMul(x{n}, w{n})  side{m} = Max(side{n}, p{n})
        t{n} = Softmax(side{m})  x{m} = Add(x{n}, t{n})"""
    model = stack(block, 9, start="side0 = Neg(side)")
    design = build(model, dsps=40)
    assert engines(design).count("Carry") == 2 and max(rounds_of(design).values()) >= 8
    assert_keeps_its_estimate(design)


def quantised_stack(count):
    """Its scales and zero points give the blocks different requantisers."""
    block = """a{n} = QuantizeLinear(x{n}, s{n}, z{n})  b{n} = DequantizeLinear(a{n}, s{n}, z{n})
        v{n} = DequantizeLinear(codes{n}, by{n})  [product{n}] p{n} = MatMul(b{n}, v{n})
        c{n} = QuantizeLinear(p{n}, t{n}, z{n})  d{n} = DequantizeLinear(c{n}, t{n}, z{n})
        e{n} = Tanh(d{n})  f{n} = QuantizeLinear(e{n}, by{n}, z0)
        g{n} = DequantizeLinear(f{n}, by{n}, z0)  x{m} = Add(b{n}, g{n})"""

    def own(n):
        random = np.random.default_rng(n)
        s, t, by = np.float32([1 / 16, 1 / 32, 1 / 128] * random.uniform(1, 1 + n % 3, 3))
        codes = random.integers(-60, 60, (8, 8), np.int8)
        return {"s": s, "t": t, "by": by, "z": np.int8(n % 4 * 5), "codes": codes}

    return stack(block, count, own=own, end=f"y = QuantizeLinear(x{count}, s0, z0)")


@pytest.mark.parametrize("runner", ["simulator", "rtl"])
def test_quantised_blocks_share_though_their_requantisers_differ(runner):
    model = quantised_stack(7)
    (carry,) = {x.origin.layer + "/carry" for x in shared(model).nodes if isinstance(x.op, Carry)}
    schedule = {"layers": {carry: {"lanes": 1}}}
    design = onnx_fpga.compile(model, schedule=schedule, target="verilog", board="de10_nano")
    assert max(rounds_of(design).values()) >= 6
    assert_sound(design, model, runner, tolerance=0)


@pytest.mark.parametrize("seed", range(20))
def test_a_merged_formula_is_each_rounds_own(seed):
    random = np.random.default_rng(seed)

    def formula():
        made = [Formula.operand(n, INT32) for n in range(2)]
        for operator in random.choice(["add", "mul", "min", "xor", "table"], random.integers(7)):
            x, y = (made[n] for n in random.integers(len(made), size=2))
            y = y if random.random() < 0.5 else Formula.literal(random.integers(9), INT32)
            entries = random.integers(-9, 9, 4, INT32)
            made.append(
                x.looked_up(entries) if operator == "table" else Formula.apply(operator, x, y)
            )
        return made[-1]

    formulas, operands = [formula() for _ in range(5)], random.integers(-50, 50, (2, 40), INT32)
    merged = merge_formulas(
        formulas,
        [range(2)] * 5,
        lambda positions: Formula.operand(min(positions.values()), INT32),
        Formula.operand(2, INT32).looked_up,
    )
    for number, own in enumerate(formulas):
        assert np.all(merged.evaluate([*operands, np.int32(number)]) == own.evaluate(operands))


def test_blocks_that_wait_for_something_made_from_an_earlier_one_are_not_one_loop():
    text = """g (float[2, 8] x0) => (x3) {
        p0 = MatMul(x0, w)  x1 = Add(p0, x0)  s = Softmax(x1)
        p1 = MatMul(x1, w)  x2 = Add(p1, s)  p2 = MatMul(x2, w)  x3 = Add(p2, x2) }"""
    model = parse_model(text, w=(8, 8))
    feeds = seeded_feeds(model)
    assert_close(evaluate(shared(model), feeds), reference(model, feeds))


def test_blocks_share_only_where_the_design_would_not_fit():
    model = stack(count=12)
    assert set(rounds_of(onnx_fpga.compile(model, cycles=2000)).values()) == {1}
    design = build(model, dsps=8)
    assert rounds_of(design) == {"product0": 12}
    assert "product0 x12" in str(design.report())
    assert_keeps_its_estimate(design)
    assert onnx_fpga.compile(model, schedule=design.schedule).source == design.source


@pytest.mark.parametrize("runner", RUNNERS)
def test_each_round_streams_its_own_weights(runner):
    model = stack(
        _BLOCK.replace("Relu(p{n})", "Max(p{n}, k{n})"),
        size=48,
        count=6,
        own=lambda n: {"k": np.float32(n / 9 - 0.3)},
    )
    schedule = {"layers": {"product0": {"weights": "dram"}}, "replicas": 1}
    design = onnx_fpga.compile(model, dsps=5, schedule=schedule)
    assert rounds_of(design) == {"product0": 6} and "Load" in engines(design)
    assert_sound(design, model, runner)


_SCATTERED = """t{n} = Transpose<perm = [1, 0, 2]>(h{n})  new{n} = Unsqueeze(p{n}, zero0)
    u{n} = ScatterND(t{n}, at, new{n})  hn{n} = Transpose<perm = [1, 0, 2]>(u{n})
    seen{n} = Mul(hn{n}, by{n})"""
_SHIFTED = """new{n} = Unsqueeze(p{n}, one0)  all{n} = Concat<axis = 1>(h{n}, new{n})
    hn{n} = Slice(all{n}, one0, far0, one0)  seen{n} = Mul(hn{n}, by{n})"""
_SELECTED = """new{n} = Unsqueeze(p{n}, one0)  hot{n} = Equal(places0, at)
    hn{n} = Where(hot{n}, new{n}, h{n})  seen{n} = Mul(hn{n}, by{n})"""
_BY_COORDINATES = """wide{n} = Mul(at, second0)  both{n} = Add(wide{n}, heads0)
    hn{n} = ScatterND(h{n}, both{n}, p{n})  seen{n} = Mul(hn{n}, by{n})"""
_TWO_ROWS = """t{n} = Transpose<perm = [1, 0, 2]>(h{n})  new{n} = Unsqueeze(p{n}, zero0)
    minus{n} = Neg(new{n})  two{n} = Concat<axis = 0>(new{n}, minus{n})  before{n} = Sub(at, one0)
    both{n} = Concat<axis = 0>(before{n}, at)  u{n} = ScatterND(t{n}, both{n}, two{n})
    hn{n} = Transpose<perm = [1, 0, 2]>(u{n})  seen{n} = Mul(hn{n}, by{n})"""
_BLENDED = """new{n} = Unsqueeze(p{n}, one0)  old{n} = Mul(h{n}, by{n})  hn{n} = Add(old{n}, new{n})
    seen{n} = Relu(hn{n})"""


def with_caches(form, count):
    block = f"""[product{{n}}] p{{n}} = MatMul(x{{n}}, w{{n}})  {form}
        s{{n}} = ReduceSum<keepdims = 0>(seen{{n}}, one0)  x{{m}} = Add(x{{n}}, s{{n}})"""
    whole = {"zero": np.array([0]), "one": np.array([1]), "far": np.array([99])}
    whole |= {"places": np.arange(5)[:, None], "second": np.array([0, 1])}
    whole |= {"heads": np.array([[0, 0], [1, 0]])}
    model = stack(
        block,
        count,
        16,
        ", float[2, 5, 16] h{n}",
        ", hn{n}",
        lambda n: whole | {"by": seeded((5, 1), seed=n) / 3},
    )
    model.graph.input.append(parse_model("g (int64[1, 1] at) => (at) {}").graph.input[0])
    return model, {f"h{n}": f"hn{n}" for n in range(count)}


def places(number):
    return {"at": np.array([[3 * number % 5]])}


@pytest.fixture
def small_caches(monkeypatch):
    monkeypatch.setattr(caches, "_LEAST_ELEMENTS", 0)


def with_caches_in(place, model, **options):
    """The options, and a schedule that puts every cache in this place."""
    layers = onnx_fpga.compile(model, **options).schedule["layers"]
    pins = {name: {"buffer": place} for name, own in layers.items() if own["engine"] == "Cache"}
    assert pins
    return options | {"schedule": {"layers": pins}}


PLACES = pytest.mark.parametrize("place", ["chip", "dram"])


@pytest.mark.parametrize("form", [_SCATTERED, _BLENDED])
def test_shared_blocks_keep_a_state_each(form):
    model, state = with_caches(form, 8)
    design = streaming(model, state, inputs=places, dsps=8)
    assert rounds_of(design) == {"product0": 8} and engines(design).count("Delay") == 1
    assert_keeps_its_estimate(design)


@pytest.mark.parametrize(
    ("form", "count", "runner"),
    [
        (_SCATTERED, 1, "simulator"),
        (_SCATTERED, 8, "emulator" if HAS_EMULATOR else "simulator"),
        (_SHIFTED, 8, "simulator"),
        (_SELECTED, 8, "simulator"),
        (_BY_COORDINATES, 1, "simulator"),
        (_TWO_ROWS, 1, "simulator"),
    ],
)
@PLACES
def test_a_cache_takes_only_its_new_rows(form, count, runner, place, small_caches):
    model, state = with_caches(form, count)
    design = onnx_fpga.compile(model, **with_caches_in(place, model, state=state, dsps=8))
    stored = [x.dram_bytes for x in design.report().layers if x.engine == "Store"]
    assert stored == [count * 2 * 16 * 4 * (1 + (form is _TWO_ROWS))] * (place == "dram")
    assert design.simulate().cycles_per_frame <= design.report().cycles_per_frame
    # A Where changes nothing at a position outside the cache.
    inputs = (lambda n: {"at": np.array([[3 * n % 8 - 1]])}) if form is _SELECTED else places
    assert_streams(design, streamed_frames(model, state, 9, inputs), runner)


@pytest.mark.parametrize("runner", RUNNERS)
def test_kernels_on_a_loop_have_guests_where_logic_is_short(runner, small_caches, monkeypatch):
    monkeypatch.setattr(compiler, "fuse_to_fit", lambda x, finish: finish(fuse_kernels(x, True)))
    design = streaming(*with_caches(_SCATTERED, 8), runner=runner, inputs=places, dsps=8)
    assert any(x.is_joined and x.rounds == 8 for x in design.report().layers)
    assert_keeps_its_estimate(design)


@PLACES
def test_a_design_with_a_cache_is_saved_and_verified(place, small_caches, tmp_path):
    model, state = with_caches(_SHIFTED, 8)
    options = with_caches_in(place, model, state=state, dsps=8)
    onnx_fpga.compile(model, **options).save(tmp_path / "saved")
    loaded = onnx_fpga.load(tmp_path / "saved")
    assert ("Store" in engines(loaded)) == (place == "dram")
    assert_streams(loaded, streamed_frames(model, state, 7, places))
    loaded.verify(model=model, runner="simulator")


@PLACES
def test_a_cache_in_verilog_is_cleared_by_the_reset(place, small_caches):
    text = """g (int16[2, 1, 16] x, int16[2, 4, 16] h) => (all, hn) {
        all = Concat<axis = 1>(h, x)  hn = Slice(all, one, far, one) }"""
    model = parse_model(text, one=np.array([1]), far=np.array([9]))
    design = streaming(
        model, runner="rtl", **with_caches_in(place, model, state=STATE, board="de10_nano")
    )
    assert ("Store" in engines(design)) == (place == "dram")


@pytest.mark.parametrize(
    ("depth", "block", "has_zero_points", "runner"),
    [
        (128, 32, False, "simulator"),
        (80, 32, True, "emulator" if HAS_EMULATOR else "simulator"),
        (96, 16, True, "simulator"),
    ],
)
def test_packed_weights_stream_through_one_engine(depth, block, has_zero_points, runner):
    random, blocks = np.random.default_rng(0), -(-depth // block)
    zeros = {"zeros": random.integers(0, 256, 64 * -(-blocks // 2), np.uint8)}
    model = parse_model(
        f"""g (float[2, {depth}] x) => (y) {{
            [product] p = com.microsoft.MatMulNBits
                <K = {depth}, N = 64, block_size = {block}, bits = 4>
                (x, codes, scales {", zeros" * has_zero_points})
            y = Relu(p) }}""",
        codes=random.integers(0, 256, (64, blocks, block // 2), np.uint8),
        scales=(64 * blocks,),
        **(zeros if has_zero_points else {}),
    )
    knobs = {"weights": "dram", "inputs": block, "engine": "MatVec"}
    design = build(model, runner, cycles=200, schedule={"layers": {"product": knobs}})
    products = [x for x in design.report().layers if x.macs]
    assert [x.engine for x in products] == ["MatVec"] and "Map" not in engines(design)
    assert_keeps_its_estimate(design)


def test_a_shared_check_names_the_block_that_failed():
    """The third block's indices are proved, so its rounds have no check."""
    block = f"""{_BLOCK.replace("Add(x{n}, r{n})", "Add(g{n}, r{n})")}
        c{{n}} = Clip(i{{n}}, low0, high{{n}})
        [pick{{n}}] g{{n}} = GatherElements<axis = 1>(x{{n}}, c{{n}})"""
    bounds = [{"low": np.int32(0), "high": np.int32(7 if n == 2 else 99)} for n in range(5)]
    model = stack(block, inputs=", int32[2, 8] i{n}", own=bounds.__getitem__)
    design = onnx_fpga.compile(model, dsps=4)
    assert sum(kernel.can_fault for kernel in design._code.program.kernels) == 1
    feeds = seeded_feeds(model) | {f"i{n}": np.full((2, 8), n + 3, np.int32) for n in range(5)}
    feeds["i2"] += 50
    assert_close(design.run(feeds, "simulator"), reference(model, feeds))
    for n in 0, 3, 4:
        with pytest.raises(FaultError, match=f"'pick{n}'"):
            design.run(feeds | {f"i{n}": feeds["i2"]}, "simulator")
