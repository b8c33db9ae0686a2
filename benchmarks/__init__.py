"""The measurements behind the documented figures. See ``python -m benchmarks``."""
