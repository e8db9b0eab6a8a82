import csv
import dataclasses
from concurrent.futures import Executor, Future

import pytest
from models import parse_model
from saved_designs import TINY_BOARD, dense_model

import onnx_fpga
from onnx_fpga.cli import main
from onnx_fpga.sweeps.point import Result
from onnx_fpga.sweeps.sweep import Sweep

MODEL = parse_model("g (float[1, 32] x) => (float[1, 32] y) { y = MatMul(x, w) }", w=(32, 32))


class Inline(Executor):
    """Runs each point at once. A budget in `faults` ends in that exception instead."""

    def __init__(self, faults=()):
        self.faults, self.budgets = dict(faults), []

    def submit(self, work, model, point):
        self.budgets.append(point.options.dsps)
        future = Future()
        try:
            if point.options.dsps in self.faults:
                raise self.faults[point.options.dsps]
            future.set_result(work(model, point))
        except BaseException as error:
            future.set_exception(error)
        return future


def test_points_are_what_compile_gives(tmp_path):
    sweep = onnx_fpga.explore(MODEL, tmp_path, ["pac_a10", TINY_BOARD], [8, 32], executor=Inline())
    assert len(sweep.front) == 4
    for result, board in zip(sweep.results, ["pac_a10", "pac_a10", TINY_BOARD, TINY_BOARD]):
        report = onnx_fpga.compile(MODEL, board, dsps=result.dsp_budget).report()
        assert (result.cycles_per_frame, result.dsps) == (report.cycles_per_frame, report.dsps)


def test_the_front_leaves_out_beaten_designs():
    small = Result("a", 8, None, None, 100, 200, frames_per_second=10, dsps=8, fits=True)
    fast = dataclasses.replace(small, frames_per_second=20, dsps=16)
    beaten = dataclasses.replace(small, dsps=9)
    elsewhere = dataclasses.replace(beaten, board="b")
    too_large = dataclasses.replace(small, frames_per_second=99, fits=False)
    assert Sweep((small, fast, beaten, elsewhere, too_large)).front == (small, fast, elsewhere)


def test_a_failed_point_loses_no_other_and_is_tried_again(tmp_path):
    failing = Inline({16: MemoryError()})
    sweep = onnx_fpga.explore(MODEL, tmp_path, dsps=[8, 16, 32], executor=failing)
    assert [result.error for result in sweep.results] == [None, "MemoryError", None]
    assert "dsps=16 failed: MemoryError" in str(sweep)
    sweep = onnx_fpga.explore(MODEL, tmp_path, dsps=[8, 16, 32], executor=(again := Inline()))
    assert (again.budgets, len(sweep.front)) == ([16], 3)


def test_a_stopped_sweep_resumes_unless_the_model_changed(tmp_path, monkeypatch):
    def stop_after_one(items, *titles):
        yield next(items)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("onnx_fpga.sweeps.explore.progress", stop_after_one)
        onnx_fpga.explore(MODEL, tmp_path, dsps=[8, 16, 32], executor=Inline())
    for model, remaining in ((MODEL, 2), (dense_model(), 3)):
        sweep = onnx_fpga.explore(model, tmp_path, dsps=[8, 16, 32], executor=(again := Inline()))
        assert (len(again.budgets), len(sweep.results)) == (remaining, 3)


def test_seeds_are_built_with_aoc(tmp_path, fake_aoc):
    sweep = onnx_fpga.explore(
        dense_model(), tmp_path, dsps=[4], seeds=[1, 13, 2], executor=Inline()
    )
    assert [result.clock_mhz for result in sweep.results] == [251, None, 252]
    assert "the fitter gave up" in sweep.results[1].error
    (best,) = sweep.front
    assert onnx_fpga.read_synthesis(best.build).clock_mhz == 252


def test_a_folder_that_is_not_a_sweep_is_left_alone(tmp_path):
    (tmp_path / "sweep.csv").write_text("mine")
    with pytest.raises(onnx_fpga.Error, match="is not a sweep"):
        onnx_fpga.explore(MODEL, tmp_path)


def test_the_command_uses_local_processes(model_file, tmp_path, capsys):
    assert main(["explore", str(model_file), "--dsps", "4", "-1", "-o", str(tmp_path / "s")]) == 1
    assert "dsps=-1 failed" in capsys.readouterr().out
    rows = list(csv.DictReader((tmp_path / "s/sweep.csv").read_text().splitlines()))
    assert [(row["dsp_budget"], row["on_front"]) for row in rows] == [
        ("4", "True"),
        ("-1", "False"),
    ]
    assert (tmp_path / "s/sweep.png").read_bytes().startswith(b"\x89PNG")


def test_a_dask_cluster_gives_the_same_sweep(model_file, tmp_path):
    from distributed import LocalCluster

    command = ["explore", str(model_file), "--dsps", "2", "-1", "8", "-o", str(tmp_path / "dask")]
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster:
        assert main([*command, "--dask", cluster.scheduler_address]) == 1
    sweep = onnx_fpga.explore(model_file, tmp_path / "inline", dsps=[2, -1, 8], executor=Inline())
    assert (tmp_path / "dask/sweep.csv").read_text() == sweep.to_csv()
    assert len(sweep.front) >= 1
