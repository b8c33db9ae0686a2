"""Column parsing, encoding and derived features, independent of causal inference."""
