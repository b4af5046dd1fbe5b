"""Other paths to the same names, for programs and files that expect them."""
