"""The fake tensors and symbolic numbers that stand for traced values."""
