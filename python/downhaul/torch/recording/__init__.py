"""Records ATen ops, and traces those that are not decompositions."""
