"""Linear scores, estimates and their standard errors."""
