"""Supervised learning: the default learner, and adapters for users' models."""
