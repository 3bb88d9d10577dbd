"""Sphinx settings. Build the site with `make docs`."""

from importlib import metadata

project = "bayesevidence"
author = "The bayesevidence contributors"
copyright = author
release = metadata.version(project)

extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "sphinx.ext.napoleon"]
myst_enable_extensions = ["amsmath", "colon_fence", "deflist", "dollarmath"]
myst_heading_anchors = 3
templates_path = ["_templates"]
html_theme = "furo"
html_title = f"{project} {release}"
default_role = "code"

# The public names are the ones that each package lists.
autosummary_ignore_module_all = False
autosummary_imported_members = True
autodoc_typehints = "none"
autodoc_inherit_docstrings = False
# scikit-learn adds these to estimators, with links into its own manual.
autodoc_default_options = {"exclude-members": "set_fit_request, set_score_request"}
napoleon_google_docstring = False
# As with parameters, one entry may then describe several attributes.
napoleon_custom_sections = [("Attributes", "params_style")]
