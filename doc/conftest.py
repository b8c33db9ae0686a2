"""pytest runs the ``>>>`` examples of the written pages; Sphinx runs the gallery."""

collect_ignore = ["_build", "_templates", "api", "conf.py", "gallery"]
