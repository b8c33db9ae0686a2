"""The analyses and text that depend on the kind of treatment, design or outcome."""
