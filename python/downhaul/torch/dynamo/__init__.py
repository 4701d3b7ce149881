"""Turns Dynamo's graphs into traces, for the `torch.compile` backend."""
