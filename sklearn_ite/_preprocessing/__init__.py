"""The ordered pipeline that checks and transforms a study."""
