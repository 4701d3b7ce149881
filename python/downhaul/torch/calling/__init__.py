"""What runs at each call: guards, real tensors and autograd."""
