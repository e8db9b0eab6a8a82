import sys

import pytest

import onnx_fpga
from onnx_fpga.errors import InputError, ModelError, UnsupportedError


@pytest.fixture
def torch():
    reason = "PyTorch is optional: pip install 'onnx_fpga[torch]'"
    pytest.importorskip("onnxscript", reason=reason)
    return pytest.importorskip("torch", reason=reason)


def test_a_module_becomes_a_design_that_takes_and_gives_tensors(torch):
    class Pair(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.dense, self.dropout = torch.nn.Linear(4, 3), torch.nn.Dropout()

        def forward(self, a, b):
            return self.dropout(self.dense(a)), a - b

    torch.manual_seed(0)
    module, example = Pair(), torch.zeros(1, 4)
    design = onnx_fpga.from_torch(module, example, example, dsps=8)
    assert module.training and module.dropout.training
    a, b = torch.randn(5, 4, requires_grad=True), torch.randn(5, 4)
    torch.testing.assert_close(design(a, b, runner="simulator"), module.eval()(a, b))
    assert design.verify({"a": a, "b": b}, runner="simulator").frames == 5


def test_wrong_arguments_are_explained(torch):
    with pytest.raises(ModelError, match="not str"):
        onnx_fpga.from_torch("model.pt", torch.zeros(1))
    with pytest.raises(InputError, match="example tensor"):
        onnx_fpga.from_torch(torch.nn.ReLU())
    with pytest.raises(ModelError, match="cannot export"):
        onnx_fpga.from_torch(torch.nn.Linear(4, 3), torch.zeros(1, 5))


def test_a_missing_torch_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    with pytest.raises(UnsupportedError, match=r"onnx_fpga\[torch\]"):
        onnx_fpga.from_torch(None)
