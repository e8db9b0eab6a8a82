"""Sphinx's settings. `make docs` builds the manual, and runs the demos for its gallery."""

from importlib import metadata

project = "onnx_fpga"
release = metadata.version(project)

extensions = ["myst_parser", "sphinx_gallery.gen_gallery"]
myst_heading_anchors = 3

html_theme = "furo"
html_show_copyright = False

sphinx_gallery_conf = {
    "examples_dirs": "../demos",
    "gallery_dirs": "gallery",
    "filename_pattern": r"[/\\]demo_[^/\\]*$",
    "within_subsection_order": "FileNameSortKey",
    "download_all_examples": False,
    # The last value of a cell is usually one of matplotlib's artists.
    "capture_repr": (),
}
