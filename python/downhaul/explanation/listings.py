"""The text of a stage, with the origin of each line, which LLVM carries as its line number."""

import re
from typing import NamedTuple

_MODULE = re.compile(r"^(?=; ModuleID)", re.MULTILINE)
_LOCATION = re.compile(r"^!(\d+) = (?:distinct )?!DILocation\(line: (\d+)", re.MULTILINE)
_ATTACHMENT = re.compile(r",? !dbg !(\d+)")
_DEBUG_METADATA = re.compile(r"!llvm\.dbg\.cu|!\d+ = (distinct )?!DI")
_DIRECTIVE = re.compile(r"\s*\.loc\s+\d+ (\d+)")
_DEBUG_ASSEMBLY = re.compile(r"\s*\.(file\s+\d|cfi_)|(\.L|\$L__)(tmp|func_begin)\d+:")
_INSTRUCTION = re.compile(r"\s+[a-z@]")
_FUNCTION_END = re.compile(r"(\.L|\$L__)func_end")


class Listing(NamedTuple):
    name: str
    lines: list[str]
    # 0 stands for none.
    origins: list[int]


def of_mlir(name: str, text: str, origins: list[int]) -> Listing:
    lines = text.rstrip("\n").split("\n")
    return Listing(name, lines, origins[: len(lines)])


def of_llvm(text: str) -> Listing:
    listing = Listing("llvm", [], [])
    for module in filter(None, _MODULE.split(text)):
        origins = dict(_LOCATION.findall(module))
        for line in module.rstrip("\n").split("\n"):
            if _DEBUG_METADATA.match(line):
                continue
            attachment = _ATTACHMENT.search(line) if line.startswith((" ", "define")) else None
            listing.lines.append(line.replace(attachment[0], "") if attachment else line)
            listing.origins.append(int(origins.get(attachment[1], 0)) if attachment else 0)
    return listing


def of_assembly(name: str, text: str) -> Listing:
    listing, origin = Listing(name, [], []), 0
    for line in text.rstrip("\n").split("\n"):
        if directive := _DIRECTIVE.match(line):
            origin = int(directive[1])
        elif not _DEBUG_ASSEMBLY.match(line):
            origin = 0 if _FUNCTION_END.match(line) else origin
            listing.lines.append(line)
            listing.origins.append(origin if _INSTRUCTION.match(line) else 0)
    return listing
