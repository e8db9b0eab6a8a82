"""Sphinx's settings. `make docs` builds the manual, and runs the demos for its gallery."""

from importlib import metadata

project = "onnx_fpga"
release = metadata.version(project)

extensions = ["myst_parser", "sphinx_gallery.gen_gallery"]
myst_heading_anchors = 3
# MyST adds ".md" later. Left out here, it keeps demos/data/README.md from heading a gallery.
source_suffix = ".rst"

html_theme = "furo"
html_show_copyright = False

sphinx_gallery_conf = {
    "examples_dirs": "../demos",
    "gallery_dirs": "gallery",
    "filename_pattern": r"[/\\]demo_[^/\\]*$",
    # A demo whose script is unchanged may still show a compiler that has changed.
    "run_stale_examples": True,
    "within_subsection_order": "FileNameSortKey",
    "download_all_examples": False,
    # The last value of a cell is usually one of matplotlib's artists.
    "capture_repr": (),
}
