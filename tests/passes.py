"""Applies graph passes, and shows that they keep the results."""

from models import assert_close, reference, seeded_feeds

from onnx_fpga.frontend import import_model


def transformed(model, *passes):
    graph = import_model(model)
    for transform in passes:
        graph = transform(graph)
    graph.verify()
    feeds = seeded_feeds(model)
    assert_close(graph.evaluate(feeds), reference(model, feeds), 1e-4)
    return graph


def kinds(graph):
    return [type(node.op).__name__ for node in graph.nodes]
