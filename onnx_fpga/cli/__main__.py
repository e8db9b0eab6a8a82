"""Serves `python -m onnx_fpga.cli`."""

from onnx_fpga.cli import main

raise SystemExit(main())
