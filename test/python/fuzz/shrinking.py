"""Makes a failing program short: Hypothesis shrinks its plan, and then its text is trimmed."""

import ast
import re
from dataclasses import replace

from fuzz import plans
from fuzz.case import Case, Settings

# Each costs a compile.
_TRIALS = 150
_PLAN_TRIALS = 20


def shrunk(seed, case, verdict, worker):
    """A case with a verdict of the same kind, and that verdict."""
    search = _Search(case, verdict, worker)
    plans.shrink(seed, lambda plan: search.accepts(worker.write(plan)), _PLAN_TRIALS)
    before = None
    while search.case != before:
        before = search.case
        for edits in (_fewer_calls, _fewer_results, _fewer_statements, _plainer, _smaller):
            # After a success, the edits before it are not tried again in this round.
            at = 0
            while at < len(candidates := list(edits(search.case))):
                at += not search.accepts(_tidied(candidates[at]))
    return search.case, search.verdict


class _Search:
    def __init__(self, case, verdict, worker):
        self.case, self.verdict, self.worker = case, verdict, worker
        self.tried = {case.script()}

    def accepts(self, case):
        if not isinstance(case, Case) or len(self.tried) > _TRIALS or case.script() in self.tried:
            return False
        self.tried.add(case.script())
        verdict = self.worker.check(case.script())
        if verdict[:2] != self.verdict[:2]:
            return False
        self.case, self.verdict = case, verdict
        return True


def _fewer_calls(case):
    if len(case.calls) > 1:
        yield from (replace(case, calls=(call,)) for call in case.calls)
        yield from (replace(case, calls=_without(case.calls, call)) for call in case.calls)


def _fewer_results(case):
    if case.results:
        yield replace(case, results=())
    if len(case.results) > 1:
        yield from (replace(case, results=(name,)) for name in case.results)
        yield from (replace(case, results=_without(case.results, name)) for name in case.results)


def _without(items, item):
    return tuple(each for each in items if each != item)


def _fewer_statements(case):
    """Drops one, with all that needs it. A definition may instead give way to an operand."""
    count = len(_statements(ast.parse(case.body)))
    for at in reversed(range(count)):
        tree = ast.parse(case.body)
        block, statement = _statements(tree)[at]
        place = block.index(statement)
        block[place] = ast.Pass()
        yield replace(case, body=ast.unparse(tree))
        if isinstance(statement, ast.If | ast.For | ast.While):
            block[place : place + 1] = statement.body
            yield replace(case, body=ast.unparse(tree))
        elif isinstance(statement, ast.Assign) and not isinstance(statement.value, ast.Name):
            block[place] = statement
            for operand in sorted(_arrays_read(statement.value)):
                statement.value = ast.Name(operand)
                yield replace(case, body=ast.unparse(tree))


def _plainer(case):
    for name in case.settings.changes().keys() - {"library", "derivatives"}:
        yield replace(case, settings=replace(case.settings, **{name: getattr(Settings, name)}))


def _smaller(case):
    for at, call in enumerate(case.calls):
        for axis in (1, 2, 3):
            for size in (size for size in (2, 3, call[axis] // 2) if size < call[axis]):
                smaller = (*call[:axis], size, *call[axis + 1 :])
                yield replace(case, calls=(*case.calls[:at], smaller, *case.calls[at + 1 :]))


def _blocks(tree):
    blocks = [getattr(node, field, None) for node in ast.walk(tree) for field in ("body", "orelse")]
    return [block for block in blocks if isinstance(block, list) and block]


def _statements(tree):
    found = [(block, statement) for block in _blocks(tree) for statement in block]
    return [pair for pair in found if not isinstance(pair[1], ast.Pass | ast.Return)]


def _arrays_read(node):
    return {name for name in _names(node, ast.Load) if re.fullmatch(r"[abc]|[tcx]\d+", name)}


def _names(node, context):
    names = [each for each in ast.walk(node) if isinstance(each, ast.Name)]
    return {each.id for each in names if isinstance(each.ctx, context)}


def _tidied(case):
    """Without what uses a name that is gone, and without the arguments that nothing uses."""
    tree, count = ast.parse(case.body), None
    while count != (count := len(_statements(tree))):
        known = _names(tree, ast.Store) | case.recipes.keys()
        known |= {
            getattr(each, "name", None) or getattr(each, "arg", None) for each in ast.walk(tree)
        }
        for block, statement in _statements(tree):
            is_simple = not hasattr(statement, "body")
            read = {x for x in _names(statement, ast.Load) if re.fullmatch(r"[a-z]+\d+", x)}
            if is_simple and read - known:
                block[block.index(statement)] = ast.Pass()
    for block in _blocks(tree):
        kept = [each for each in block if not isinstance(each, ast.Pass)]
        block[:] = kept if kept or block is tree.body else [ast.Pass()]
    body, results = ast.unparse(tree), tuple(name for name in case.results if name in known)
    recipes, used = {}, set(re.findall(r"\w+", " ".join((body, *results))))
    for name, recipe in reversed(case.recipes.items()):
        if name in used or recipes:
            recipes = {name: recipe} | recipes
    return replace(case, recipes=recipes, body=body, results=results)
