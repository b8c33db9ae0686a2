"""One module for each suite. The first line of its docstring is its listed summary.

A module defines either `run_suite` or `COMMANDS`, a mapping from names to functions.
The command line is derived from their annotated parameters: keyword-only ones become
options, `Literal` gives choices, `Sequence` several values and `Annotated` a help text.
"""
