"""`downhaul export`."""

import sys
from argparse import Namespace

import downhaul as dh
from downhaul.cli.outputs import cleaning_up
from downhaul.cli.progress import step
from downhaul.cli.sources import open_source
from downhaul.export.drafts import module_of


def main(options: Namespace) -> None:
    source = open_source(options, options.source)
    owner = module_of(source.function)
    if owner is not None and owner.training and not options.quiet:
        print(f"note: {source.name} is in training mode, and is exported so", file=sys.stderr)
    with step(f"Tracing {source.name}", options.quiet), source.calling("export") as (args, kwargs):
        program = dh.export(
            source.function, args, kwargs, dynamic=options.dynamic, preserve=tuple(options.preserve)
        )
    with step(f"Writing {options.output}", options.quiet), cleaning_up():
        program.save(options.output)
