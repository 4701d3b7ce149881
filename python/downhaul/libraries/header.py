"""The C header of a saved library."""

import re
from importlib import resources
from string import Template
from typing import Any

from downhaul.libraries.parameters import describe
from downhaul.libraries.plan import Plan

# Only a header that Downhaul wrote has it.
GUARD_PREFIX = "DOWNHAUL_LIBRARY_"

_HEADER = Template("""\
/*
$summary
 */

#ifndef $guard
#define $guard

$types
#ifdef __cplusplus
extern "C" {
#endif

enum { ${prefix}_ARGUMENTS = $arguments, ${prefix}_RESULTS = $results };

/* Returns a downhaul_status. Only DOWNHAUL_OK fills in the results, each of which is then to be
   released. `queue` is for a GPU; null means the legacy default stream of device 0. Any thread may
   call this at any time. */
int32_t ${prefix}_call(const downhaul_array *arguments, int32_t argument_count,
    downhaul_array *results, int32_t result_count, const downhaul_queue *queue);

/* Frees a result and zeroes it. It does nothing to one that is zeroed already. */
void ${prefix}_release(downhaul_array *result);

/* Why this thread's last failed call failed, until its next does: the name of a Python exception,
   a colon and a message, in UTF-8. */
const char *${prefix}_last_error(void);

/* Sets how many threads a call may use, if `count` is positive, and returns that number. */
int32_t ${prefix}_threads(int32_t count);

/* The arguments and results, as JSON. */
const char *${prefix}_signature(void);

#ifdef __cplusplus
}
#endif

#endif
""")


def write(signature: dict[str, Any], plan: Plan) -> str:
    return _HEADER.substitute(
        summary="\n".join(f" * {_as_comment(line)}".rstrip() for line in _summary(signature, plan)),
        types=resources.files(__package__).joinpath("abi.h").read_text(),
        prefix=signature["prefix"],
        guard=GUARD_PREFIX + signature["prefix"],
        arguments=len(plan.parameters),
        results=len(plan.results),
    )


def _summary(signature: dict[str, Any], plan: Plan) -> list[str]:
    arch = signature["arch"] or "the processor of the machine that saved it"
    arguments = []
    for index, each in enumerate(signature["arguments"]):
        own = plan.parameters[index]
        # A size is symbolic if it is in any of the library's cases.
        is_wider = each["sizes"] != own.sizes
        kind = (
            f"{describe(each['dtype'], each['sizes'])}, row-major" if is_wider else own.description
        )
        arguments.append(f"{index}. {own.name}: {kind}{', written in place' * each['written']}")
    results = []
    for index, each in enumerate(signature["results"]):
        base = each.get("is_argument", each.get("view_of_argument"))
        place = "" if base is None else f", in the memory of argument {base}"
        results.append(f"{index}. {each['name']}: {describe(each['dtype'], each['sizes'])}{place}")
    tests = signature["python"]["tests"]
    sections = {
        "Arguments": arguments,
        "Results": results,
        "A call fails unless": signature["conditions"],
        "Compiled for": [f"{x['name']} = {x['expected']}" for x in tests if x["test"] == "repr"],
    }
    lines = [f"{signature['function']}, compiled by Downhaul for {arch}."]
    for title, entries in sections.items():
        lines += ["", f"{title}:", *(f"  {entry}" for entry in entries)] if entries else []
    return lines


def _as_comment(text: str) -> str:
    """One printable line that neither opens nor closes a comment, and has no trigraph."""
    escaped = "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
    return re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)", " ", escaped)
