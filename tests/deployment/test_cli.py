import json
import warnings

import numpy as np
import onnx
import pytest
from designs import HAS_EMULATOR, reference_frames
from models import assert_close, parse_model
from saved_designs import dense_model

import onnx_fpga
from onnx_fpga.cli import main

PAIR = parse_model(
    "g (float[1, n] a, float[1, n] b) => (float[1, n] file, float[1, n] y)"
    "{ file = Sub(a, b)  y = Neg(a) }"
)


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Runs a command line in a scratch folder. Gives its status, output and error output."""
    monkeypatch.chdir(tmp_path)
    return lambda line, *more: (main([*line.split(), *map(str, more)]), *capsys.readouterr())


def test_compile_report_and_run(cli, model_file):
    feeds, answers = reference_frames(dense_model())
    np.save("x.npy", feeds["x"])
    status, output, _ = cli("compile model.onnx --board pac_a10 --dsps 4 -o d")
    assert status == 0 and "Cycles per frame" in output
    report = json.loads(cli("report d --json")[1])
    assert report == onnx_fpga.compile(model_file, "pac_a10", dsps=4).report().to_dict()
    assert cli("report d") == cli("report model.onnx --board pac_a10 --schedule d/schedule.json")
    model_file.unlink()
    assert cli("run d x.npy -o y.npy --runner simulator") == (0, "y: float32[3, 3]\n", "")
    assert_close({"y": np.load("y.npy")}, answers)
    assert str(np.load("y.npy")) in cli("run d --runner simulator x.npy")[1]


@pytest.mark.parametrize("inputs", ["both.npz", "a.npy b.npy", "b=b.npy a=a.npy", "b.npy a=a.npy"])
def test_inputs_by_name_or_in_order(cli, inputs):
    onnx.save(PAIR, "pair.onnx")
    np.save("a.npy", a := [[5.0, 7.0]])
    np.save("b.npy", b := [[1.0, 2.0]])
    np.savez("both.npz", a=a, b=b)
    shapes = "--shape a=1,2 --shape b=1x2"
    assert cli(f"run pair.onnx {inputs} {shapes} --runner simulator -o out.npz")[0] == 0
    results = {name: values.tolist() for name, values in np.load("out.npz").items()}
    assert results == {"file": [[4, 5]], "y": [[-5, -7]]}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("compile absent.onnx -o new", "cannot read absent.onnx"),
        ("compile text.npy -o new", "not ONNX"),
        ("compile model.onnx --board nope -o new", "pac_a10"),
        ("compile model.onnx --shape z=1,4 -o new", "'z'"),
        ("compile model.onnx --shape x=1,4 --shape x=2,4 -o new", "two shapes"),
        ("compile d -o .", "is not an onnx_fpga design"),
        ("report .", "has no manifest.json"),
        ("report d --dsps 8", "already compiled"),
        ("run d -o kept.npy", "input 'x' is missing"),
        ("run d absent.npy -o kept.npy", "cannot read absent.npy"),
        ("run d text.npy -o kept.npy", "text.npy is cut short, or is not"),
        ("run d objects.npy -o kept.npy", "objects.npy is cut short, or is not"),
        ("run d kept.npy -o kept.npy", "has shape [2]"),
        ("run d kept.npy kept.npy", "more arrays than inputs"),
        ("run d x=kept.npy x=kept.npy", "given twice"),
        ("run d kept.npy -o y.txt", "must end in .npy or .npz"),
        ("run d kept.npy -o absent/y.npy", "does not exist"),
        ("run model.onnx kept.npy --bitstream k.aocx", "for a saved design"),
        ("synth d", "aoc, is not on PATH"),
        ("synth d --read", "holds no build"),
        ("export d -o d", "not an onnx_fpga SYCL project"),
        ("explore model.onnx --seeds 1 -o new", "aoc, is not on PATH"),
    ],
)
def test_bad_input_is_one_message_and_loses_nothing(
    cli, model_file, saved, tmp_path, no_aoc, line, message
):
    saved.rename("d")
    np.save("kept.npy", [1, 2])
    np.save("objects.npy", np.array([{}]))
    (tmp_path / "text.npy").write_text("text")
    status, output, errors = cli(line)
    assert (status, output, errors.count("\n")) == (1, "", 1)
    assert errors.startswith("error: ") and message in errors
    assert np.load("kept.npy").tolist() == [1, 2] and not (tmp_path / "new").exists()


def test_a_warning_and_ctrl_c_are_a_line_each(cli, monkeypatch):
    def interrupted(*arguments, **keywords):
        warnings.warn("it does\nnot fit", stacklevel=1)
        raise KeyboardInterrupt

    monkeypatch.setattr("onnx_fpga.cli.options.compile", interrupted)
    assert cli("report model.onnx") == (130, "", "warning: it does not fit\ninterrupted\n")


def test_synth_and_export(cli, saved, fake_aoc):
    assert "aoc's estimate" in cli("synth --report-only", saved)[1]
    built = json.loads(cli("synth --seed 2 --json", saved)[1])
    assert (
        built["clock_mhz"] == json.loads(cli("synth --read --json", saved)[1])["clock_mhz"] == 252
    )
    assert cli("export --format sycl", saved)[0] == 0
    assert (saved / "sycl" / "kernels.cpp").exists()


def test_doctor(cli, no_aoc):
    status, output, _ = cli("doctor")
    assert status == 0
    assert "ok       Simulator" in output and "missing  aoc" in output
    assert ("ok       Intel's emulator" in output) == HAS_EMULATOR


def test_slips_lose_nothing_and_leave_nothing(cli, tmp_path):
    onnx.save(dense_model(), "m.onnx")
    np.save("x.npy", np.zeros(3))
    (tmp_path / "x.npy").write_bytes((tmp_path / "x.npy").read_bytes().replace(b"}", b" "))
    for line, message in {
        "report m.onnx --no-count --html m.onnx": "name an .html file",
        "run m.onnx x.npy": "is not an .npy",
        "run m.onnx typo=x.npy": "there is no input 'typo'",
    }.items():
        status, _, errors = cli(line)
        assert status == 1
        assert message in errors
    assert cli("compile m.onnx -o out")[0] == 0
    assert sorted(path.name for path in tmp_path.iterdir()) == ["m.onnx", "out", "x.npy"]
