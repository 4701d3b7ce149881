"""Describes several traces of one function, of which a call takes the first that holds for it."""

from typing import Any

from downhaul.libraries.plan import NONE, Refusal

type Described = dict[str, Any]

_SHARING = ("is_argument", "view_of_argument", "is_result")


def merged(cases: list[Described]) -> Described:
    """The signature that holds in each case."""
    if len(cases) == 1:
        return cases[0]
    arguments, results = (
        [_merged_array(each) for each in zip(*(case[part] for case in cases), strict=True)]
        for part in ("arguments", "results")
    )
    alternatives = []
    for case in cases:
        static = [
            f"({own['name']}.shape[{axis}] == {size})"
            for own, common in zip(case["arguments"], arguments, strict=True)
            for axis, size in enumerate(own["sizes"])
            if size != common["sizes"][axis]
        ]
        alternatives.append(" and ".join([*static, *case["conditions"]]))
    conditions = ["; or else ".join(alternatives)] if all(alternatives) else []
    return {**cases[0], "arguments": arguments, "results": results, "conditions": conditions}


def _merged_array(cases: tuple[Described, ...]) -> Described:
    first = cases[0]
    if any((x["dtype"], len(x["sizes"])) != (first["dtype"], len(first["sizes"])) for x in cases):
        raise Refusal(f"the dtype or rank of {first['name']} depends on the sizes")
    axes = zip(*(each["sizes"] for each in cases), strict=True)
    common = {**first, "sizes": [sizes[0] if len(set(sizes)) == 1 else NONE for sizes in axes]}
    if "strides" in first:
        common["written"] = any(each["written"] for each in cases)
        common["strides"] = "row-major" if NONE in common["sizes"] else first["strides"]
    if any(each.get(key) != first.get(key) for each in cases for key in _SHARING):
        bases = {each[key] for each in cases for key in _SHARING[:2] if key in each}
        if len(bases) > 1:
            raise Refusal(f"which argument {first['name']} is a view of depends on the sizes")
        common = {key: value for key, value in common.items() if key not in _SHARING}
        if bases:
            common["view_of_argument"] = bases.pop()
    return common
