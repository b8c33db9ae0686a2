"""Input parsing and validation, from user arguments to an encoded `Study`."""
