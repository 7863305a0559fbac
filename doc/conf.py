"""Sphinx's settings. The build uses no network."""

import re

from sphinx.util.logging import get_node_location

import skfalkon

project = "skfalkon"
author = copyright = "The skfalkon developers"
version = release = skfalkon.__version__

extensions = [
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "numpydoc",
    "sphinx_gallery.gen_gallery",
]
templates_path = ["_templates"]
exclude_patterns = ["_build", "_templates"]
default_role = "literal"
# They would curl the quotes of defaults such as "auto", which people copy.
smartquotes = False

toc_object_entries_show_parents = "hide"
autodoc_typehints = "none"
numpydoc_show_class_members = False

sphinx_gallery_conf = {
    "examples_dirs": "../examples",
    "gallery_dirs": "auto_examples",
    "ignore_pattern": r"demo\.py",
    "within_subsection_order": "FileNameSortKey",
    "remove_config_comments": True,
    "download_all_examples": False,
    "write_computation_times": False,
    "backreferences_dir": "generated/backreferences",
    "doc_module": ("skfalkon",),
    "reference_url": {"skfalkon": None},
}

html_theme = "pydata_sphinx_theme"
html_title = "skfalkon"
html_static_path = ["_static"]
html_css_files = ["manual.css"]
html_show_sourcelink = False
html_theme_options = {
    "navbar_align": "left",
    "header_links_before_dropdown": 6,
    "secondary_sidebar_items": ["page-toc"],
}
html_sidebars = {"index": [], "getting_started": [], "benchmarks": [], "architecture": []}


def _escape_shapes(app, what, name, obj, options, lines):
    """In a shape such as (n_iter_,), the underscore would make a link."""
    lines[:] = [re.sub(r"(?<=\w)_,\)", r"\\_,)", line) for line in lines]


def _unlink_scikit_learn(app, env, node, text):
    """Inherited docstrings point into scikit-learn's own manual."""
    inherited = "docstring of sklearn." in (get_node_location(node) or "")
    theirs = inherited or node["reftype"] == "term" or node["reftarget"] == "metadata_routing"
    return text if theirs else None


def setup(app):
    app.connect("autodoc-process-docstring", _escape_shapes, priority=400)
    app.connect("missing-reference", _unlink_scikit_learn)
