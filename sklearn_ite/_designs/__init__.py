"""The nuisance models and scores of each kind of treatment."""
