"""Dask frames: shards, a model for each, and pooled estimates."""
