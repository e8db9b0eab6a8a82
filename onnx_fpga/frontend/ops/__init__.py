"""One function per ONNX op, by family. Every module here is imported, which registers its ops.

A function takes the node's inputs by position and its attributes by keyword. A parameter that can
be given either way was an attribute in older opsets.
"""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
