"""Runs compiled programs between guard pages, in processes that may crash."""
