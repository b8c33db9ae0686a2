"""Saved state, and the migration of older formats."""
