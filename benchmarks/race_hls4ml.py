"""Races hls4ml's Quartus C++ simulation on LeNet-5, in one run, with cold caches.

    python benchmarks/race_hls4ml.py PEER_PYTHON [MODEL]

PEER_PYTHON is an interpreter with `hls4ml==1.3.0`, `quantizers<2` and `qonnx`. Each contestant
runs in a process of its own, and its time to the first answer includes its imports.
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

DATA = Path(__file__).resolve().parents[1] / "demos" / "data"
# The ratios to hls4ml that each runner must reach: first answer, then images a second.
TARGETS = {"emulator": (8, 1), "simulator": (8, 8)}
FRAMES = {"hls4ml": 2000, "emulator": 10_000, "simulator": 100_000}


def start_hls4ml(path):
    import hls4ml
    from qonnx.core.modelwrapper import ModelWrapper
    from qonnx.transformation.channels_last import ConvertToChannelsLastAndClean
    from qonnx.transformation.gemm_to_matmul import GemmToMatMul
    from qonnx.util.cleanup import cleanup_model

    model = cleanup_model(ModelWrapper(path), override_inpsize=1)
    model = model.transform(ConvertToChannelsLastAndClean(make_input_channels_last=True))
    model = cleanup_model(model.transform(GemmToMatMul()))
    config = hls4ml.utils.config_from_onnx_model(model, granularity="model", backend="Quartus")
    peer = hls4ml.converters.convert_from_onnx_model(
        model, hls_config=config, backend="Quartus", io_type="io_stream", output_dir="project"
    )
    peer.compile()
    return lambda images: peer.predict(images.reshape(-1, 28, 28, 1))


def start_ours(path, runner):
    import onnx_fpga

    design = onnx_fpga.compile(path)
    return lambda images: design(images, runner=runner)


def contest(name, path):
    start = time.perf_counter()
    import numpy as np

    digits = np.load(DATA / "digits.npz")
    images = (digits["images"] / 255).astype(np.float32).reshape(-1, 1, 28, 28)
    predict = start_hls4ml(path) if name == "hls4ml" else start_ours(path, name)
    predict(images[:1])
    first, before = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    many = np.resize(images, (FRAMES[name], 1, 28, 28))
    start = time.perf_counter()
    scores = predict(many)
    rate = len(many) / (time.perf_counter() - start)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    children = (c.read_text().split() for c in Path("/proc/self/task").glob("*/children"))
    statuses = [Path(f"/proc/{pid}/status").read_text() for pids in children for pid in pids]
    worker = sum(int(status.partition("VmHWM:")[2].split()[0]) for status in statuses)
    result = {
        "first": first,
        "rate": rate,
        "right": float((scores.argmax(1) == np.resize(digits["labels"], len(many))).mean()),
        "peak_mb": (before + worker) / 1024,
        "extra_mb": ((peak - before) * 1024 - many.nbytes - scores.nbytes) / 2**20,
    }
    Path("result.json").write_text(json.dumps(result))


def main(peer_python, model=DATA / "lenet5.onnx"):
    from onnx_fpga.reporting.tables import format_table

    results = {}
    for name in FRAMES:
        with tempfile.TemporaryDirectory() as folder:
            python = os.path.abspath(peer_python) if name == "hls4ml" else sys.executable
            command = [python, Path(__file__).resolve(), "--contest", name, Path(model).resolve()]
            environment = os.environ | {"ONNX_FPGA_CACHE": folder}
            subprocess.run(command, cwd=folder, env=environment, check=True, stdout=sys.stderr)
            results[name] = json.loads(Path(folder, "result.json").read_text())
    peer, rows, missed = results["hls4ml"], [], False
    for name, own in results.items():
        ratios = peer["first"] / own["first"], own["rate"] / peer["rate"]
        missed |= any(ratio < target for ratio, target in zip(ratios, TARGETS.get(name, ())))
        speed = round(own["first"], 1), round(ratios[0], 1), round(own["rate"]), round(ratios[1], 1)
        rows.append(
            [name, *speed, f"{own['right']:.0%}", round(own["peak_mb"]), round(own["extra_mb"])]
        )
    headings = ["", "First answer (s)", "Times sooner", "Images/s", "Times faster", "Right"]
    print(format_table([*headings, "Peak MB", "MB more, beyond the frames"], rows))
    return missed


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    sys.exit(contest(*sys.argv[2:]) if sys.argv[1] == "--contest" else main(*sys.argv[1:]))
