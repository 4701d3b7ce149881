"""`downhaul cache`."""

import json
import os
from argparse import Namespace

from downhaul.cli.reporting import blaming
from downhaul.runtime import cache_folder
from downhaul.runtime.cache_folder import CacheFolder
from downhaul.runtime.wording import amount, counted, printable


def main(options: Namespace) -> None:
    with blaming("the environment"):
        folder = cache_folder.configured()
    if folder is None:
        facts = {"folder": None, "entries": 0, "bytes": 0, "limit": 0, "problem": None}
        print(json.dumps(facts, indent=2) if options.json else "The cache is off.")
        return
    entries = folder.clear() if options.action == "clear" else folder.entries()
    path, size, problem = (
        os.path.abspath(folder.path),
        sum(x.size for x in entries),
        _problem(folder),
    )
    if options.json:
        sizes = {"entries": len(entries), "bytes": size, "limit": folder.limit}
        print(json.dumps({"folder": path, **sizes, "problem": problem}, indent=2))
    elif options.action == "clear":
        files = counted(len(entries), "file")
        print(f"Removed {files}, {amount(size)}, from {printable(path)}")
    else:
        print(f"folder   {printable(path)}")
        print(f"entries  {len(entries):,}")
        print(f"size     {amount(size)} of at most {amount(folder.limit)}")
        if problem:
            print(f"The cache is not used, since {problem}.")


def _problem(folder: CacheFolder) -> str | None:
    try:
        folder.check()
    except OSError as error:
        return str(error)
    return None
