"""`dh.explain`. Only `interface` is imported with the package, and the rest when it is needed."""
