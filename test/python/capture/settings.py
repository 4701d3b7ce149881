"""A second module, for tests of what a helper elsewhere reads and writes."""

config = {"dt": 0.5}
calls = 0


def advance(x):
    return x * config["dt"]


def count():
    global calls
    calls += 1
