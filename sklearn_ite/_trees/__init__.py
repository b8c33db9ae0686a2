"""The numba tree engine, which the forests and the default supervised model share."""
