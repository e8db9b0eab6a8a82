"""The entry point of the `onnx-fpga` command."""

from onnx_fpga.tools.commands import main

__all__ = ["main"]

if __name__ == "__main__":
    raise SystemExit(main())
