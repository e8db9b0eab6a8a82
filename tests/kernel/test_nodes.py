"""Ranges, costs and records all follow from the typed nodes."""

import json
import random

import numpy as np
import pytest
from models import parse_model
from random_graphs import RandomGraph

import onnx_fpga
from onnx_fpga.ir.formula import OPERATORS
from onnx_fpga.kernel.records import kernel_from_json, kernel_to_json
from onnx_fpga.kernel.types import Type, result_type
from onnx_fpga.kernel.words import folds

UNARY, BINARY = ["neg", "abs", "not"], "add sub mul min max and or xor eq lt le shl shr".split()  # noqa: SIM905


@pytest.mark.parametrize("operator", UNARY + BINARY)
def test_a_range_holds_every_result(operator):
    chance = random.Random(operator)
    for _ in range(200):
        dtype = np.dtype(chance.choice(["int8", "uint8"]))
        whole = Type.of(dtype)
        spans = [
            sorted(chance.randint(*whole[1:]) >> chance.randint(0, 7) for _ in "ab") for _ in "ab"
        ]
        spans[1] = sorted(chance.randint(0, 7) for _ in "ab") if operator[:2] == "sh" else spans[1]
        spans = spans[: 1 if operator in UNARY else 2]
        grids = np.meshgrid(*(np.arange(low, high + 1).astype(dtype) for low, high in spans))
        results = OPERATORS[operator](*grids)
        _, low, high = result_type(operator, [Type.of(dtype, span) for span in spans])
        assert low <= int(results.min()) and int(results.max()) <= high, spans


@pytest.mark.parametrize("count", [*range(1, 40), 150, 1000])
def test_a_sum_is_a_tree_of_the_least_depth(count):
    terms, levels = [[n] for n in range(count)], list(folds(count))
    for pairs, kept in levels:
        terms = [terms[n] + (terms[n + kept] if n < pairs else []) for n in range(kept)]
    assert sorted(*terms) == list(range(count))
    assert len(levels) == (count - 1).bit_length()


def test_a_float16_add_costs_more_than_a_float32_one():
    def logic(kind):
        model = parse_model(f"g ({kind}[64] a, {kind}[64] b) => (y) {{ [add] y = Add(a, b) }}")
        report = onnx_fpga.compile(model, schedule={"layers": {"add": {"lanes": 1}}}).report()
        return next(layer.logic_aluts[1] for layer in report.layers if layer.name == "add")

    assert logic("float16") > logic("float") + 200


@pytest.mark.parametrize("seed", range(6))
def test_a_kernel_comes_back_from_json_with_its_cost(seed):
    pipeline = onnx_fpga.compile(RandomGraph(seed).model)._code._pipeline
    for instance in pipeline.instances:
        records = json.loads(json.dumps(kernel_to_json(instance.engine.kernel), allow_nan=False))
        kernel = kernel_from_json(records)
        assert kernel_to_json(kernel) == records
        assert pipeline.target.cost(kernel) == instance.engine.cost
        assert pipeline.target.latency(kernel) == instance.engine.latency
