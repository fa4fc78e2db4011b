project = "sktorch-tab"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
html_title = project
html_show_copyright = False
myst_heading_anchors = 2
napoleon_use_ivar = True
strip_signature_backslash = True  # Keeps the underscore at the end of a fitted attribute.
default_role = "code"
autodoc_typehints = "none"
autodoc_default_options = {"members": True, "inherited-members": True}


def skip(app, what, name, member, skipped, options):
    """Leave out scikit-learn's own methods, and attributes that the class already describes."""
    module = getattr(member, "__module__", None) or ""
    return skipped or name.endswith("_") or module.startswith("sklearn")


def setup(app):
    app.connect("autodoc-skip-member", skip)
