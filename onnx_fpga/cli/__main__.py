import sys

from onnx_fpga.cli import main

sys.exit(main())
