"""Cross-fitted models of the outcome, the treatment and censoring."""
