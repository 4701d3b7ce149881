"""From a plan to source text. Each statement runs as it is written, to show what may follow."""
