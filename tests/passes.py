"""Applies graph passes, and shows that they keep the results."""

from evaluation import check_graph, evaluate
from models import assert_close, reference, seeded_feeds

from onnx_fpga.compiler import transform
from onnx_fpga.frontend import import_model
from onnx_fpga.hardware.targets import find_target

TARGET = find_target("opencl", "pac_s10")


def ready_to_schedule(model, target=TARGET):
    return transform(import_model(model), target)[0]


def transformed(model, *passes):
    graph = import_model(model)
    for step in passes:
        graph = step(graph)
    check_graph(graph)
    feeds = seeded_feeds(model)
    assert_close(evaluate(graph, feeds), reference(model, feeds), 1e-4)
    return graph


def kinds(graph):
    return [type(node.op).__name__ for node in graph.nodes]
