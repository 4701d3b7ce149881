"""What all front ends share: running a function so as to record it as a `dh` module."""
