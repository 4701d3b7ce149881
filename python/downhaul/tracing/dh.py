"""The bindings look for a module named after a dialect at each op they make, until they find it."""
