"""What the tests of `dh.explain` share."""

import importlib.util
import inspect
import json
import re

import downhaul as dh


def explain(folder, function, /, *args, **kwargs):
    """Moves the page into a test's folder."""
    explanation = dh.explain(function, *args, **kwargs)
    explanation.path.unlink()
    explanation.save(folder / "page.html")
    return explanation


def kernels_of(explanation):
    return [kernel for kernel in explanation.kernels if kernel.name != "host"]


def data_of(explanation):
    page = explanation.path.read_text()
    return json.loads(re.search(r'type="application/json">(.*?)</script>', page)[1])


def place_of(function, text):
    lines, first = inspect.getsourcelines(function)
    (offset,) = (offset for offset, line in enumerate(lines) if text in line)
    return f"{inspect.getsourcefile(function)}:{first + offset}"


def module_from(path, source):
    path.write_bytes(source)
    spec = importlib.util.spec_from_file_location("user", path)
    module = importlib.util.module_from_spec(spec)
    exec(compile(source, str(path), "exec"), vars(module))
    return module
