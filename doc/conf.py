"""Sphinx settings. The build runs the examples, and needs no network."""

import os
import pkgutil
import re
from importlib import import_module
from pathlib import Path

import sklearn_ite
from sklearn_ite._data.treatments import DOSE, INSTRUMENT, MULTI_ARM
from sklearn_ite._estimation.capabilities import list_capabilities
from sklearn_ite.base import BaseITE
from sklearn_ite.policy import PolicyTree

DOC_DIRECTORY = Path(__file__).parent

# These are shown but not run unless their directory is within SKLEARN_ITE_DATA.
EXAMPLES_ON_REAL_DATA = {
    "email_campaign": "hillstrom",
    "hiv_trial": "actg175",
    "pension_plans": "pension",
    "quitting_smoking": "nhefs",
    "three_emails": "hillstrom",
}
OPTIONAL_METHODS = ("predict_interval", "predict_outcomes")


NOT_RUN = """
.. note::

   This page was built without the study's data, so it shows no output. Run the script,
   which downloads them. To get the output here, build the manual with
   ``SKLEARN_ITE_DATA`` naming the folder that holds them; see :doc:`/datasets`.
"""


def list_examples_without_data():
    home = os.environ.get("SKLEARN_ITE_DATA")
    return [
        example
        for example, directory in EXAMPLES_ON_REAL_DATA.items()
        if not (home and Path(home, directory).is_dir())
    ]


def build_example_pattern():
    """Return a pattern for the paths of the examples whose data are at hand."""
    return "".join(rf"(?<!{example}\.py)" for example in list_examples_without_data())


def note_missing_output(app, page, source):
    if page.removeprefix("gallery/") in list_examples_without_data():
        source[0] = re.sub(
            r"\n=+\n", lambda rule: rule[0] + NOT_RUN, source[0], count=1
        )


def iterate_public_modules():
    yield sklearn_ite
    for module in pkgutil.walk_packages(sklearn_ite.__path__, "sklearn_ite."):
        if "._" not in module.name:
            yield import_module(module.name)


def list_public_names(module):
    """Return ``__all__``, or else the classes that the module defines."""
    if hasattr(module, "__all__"):
        return module.__all__
    return [
        name
        for name, value in vars(module).items()
        if isinstance(value, type) and value.__module__ == module.__name__
    ]


def write_api_page():
    """List every public name once, under the shortest path that imports it."""
    lines, listed = ["API", "==="], set()
    for module in iterate_public_modules():
        names = [name for name in list_public_names(module) if name not in listed]
        listed.update(names)
        if not names:
            lines += ["", f".. py:module:: {module.__name__}"]
            continue
        lines += ["", module.__name__, "-" * len(module.__name__), ""]
        lines += [f".. automodule:: {module.__name__}", ""]
        lines += [".. autosummary::", "   :toctree:", "   :nosignatures:", ""]
        lines += [f"   {name}" for name in names]
    (DOC_DIRECTORY / "api").mkdir(exist_ok=True)
    (DOC_DIRECTORY / "api/index.rst").write_text("\n".join([*lines, ""]))


def write_capability_table():
    """Tabulate what each estimator declares; those that agree share a row."""
    rows = {}
    for name, capabilities in list_capabilities().items():
        cells = (
            MULTI_ARM in capabilities.kinds,
            True,  # Preprocessing replaces censored times for every estimator.
            DOSE in capabilities.kinds,
            capabilities.predicts_curves,
            INSTRUMENT in capabilities.kinds,
            capabilities.supports_modifiers,
            capabilities.supports_dask,
        )
        rows.setdefault(cells, []).append(f"``{name}``")
    lines = ["Estimator;Arms;Survival;Dose;Curves;Instrument;Modifiers;Dask"]
    for cells, names in sorted(rows.items(), reverse=True):
        lines.append(";".join([", ".join(names), *("yes" * cell for cell in cells)]))
    (DOC_DIRECTORY / "api/capabilities.csv").write_text("\n".join([*lines, ""]))


def find_missing_methods():
    """Return the methods that each estimator inherits, but does not offer."""
    classes = {name: getattr(sklearn_ite, name) for name in sklearn_ite.__all__}
    return {
        name: [method for method in OPTIONAL_METHODS if not hasattr(cls(), method)]
        for name, cls in {**classes, "PolicyTree": PolicyTree}.items()
        if isinstance(cls, type) and issubclass(cls, BaseITE)
    }


def describe_constant(app, what, name, value, options, lines):
    """Show a constant's value, in place of the docstring of its type."""
    if what == "data":
        lines[:] = [f"``{value!r}``", ""]


def setup(app):
    app.connect("autodoc-process-docstring", describe_constant)
    app.connect("source-read", note_missing_output)


write_api_page()
write_capability_table()

project = "sklearn_ite"
release = sklearn_ite.__version__
extensions = [
    "numpydoc",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx_gallery.gen_gallery",
]
exclude_patterns = ["_build", "_templates"]
templates_path = ["_templates"]
default_role = "literal"
smartquotes = False

# Check links to our own names; those of other libraries would need the network.
nitpicky = True
nitpick_ignore_regex = [
    ("py:.*", r"(?!sklearn_ite\.).*"),
    ("std:.*", "metadata_routing"),
]

autosummary_context = {"missing_methods": find_missing_methods()}
autodoc_typehints = "none"
numpydoc_show_class_members = False

sphinx_gallery_conf = {
    "examples_dirs": "../examples",
    "gallery_dirs": "gallery",
    "filename_pattern": rf"\.py{build_example_pattern()}$",
    "within_subsection_order": "FileNameSortKey",
    "download_all_examples": False,
    "remove_config_comments": True,
    "write_computation_times": False,
    "capture_repr": (),
}

html_theme = "pydata_sphinx_theme"
html_title = project
html_show_copyright = False
html_show_sourcelink = False
html_sidebars = {name: [] for name in ("quick_start", "contributing", "changelog")}
# Tables and code need the width more than these short pages need their own contents.
html_theme_options = {"secondary_sidebar_items": {"**": [], "api/index": ["page-toc"]}}
