"""PyTorch code that Downhaul captures itself, with no Dynamo."""
