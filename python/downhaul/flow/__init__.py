"""Python's own branches and loops, traced as `dh.if`, `dh.for` and `dh.while`.

`frames` runs a function block by block, `branches` and `loops` build the ops, and `decisions`
remembers which loops are kept. `docs/control-flow.md` has the rules.
"""
