"""Exports timm/resnet18.a1_in1k with its trained weights, for large_models.py.

It needs timm, torch and onnxscript, which may live in another environment.
"""

from pathlib import Path

import timm
import torch

target = Path(__file__).resolve().parents[1] / "build" / "resnet18.onnx"
target.parent.mkdir(exist_ok=True)
model = timm.create_model("hf_hub:timm/resnet18.a1_in1k", pretrained=True).eval()
torch.onnx.export(model, (torch.zeros(1, 3, 224, 224),), target, input_names=["image"])
