"""Fitting, prediction and scoring logic shared by all estimators."""
