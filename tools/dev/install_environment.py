"""Install conda environment files into a prefix, for machines that have no conda.

Usage: install_environment.py PREFIX FILE...
"""

from __future__ import annotations

import asyncio
import subprocess
import sys
from pathlib import Path

import yaml
from rattler import PrefixRecord, VirtualPackage, install, solve


async def install_conda_packages(prefix: Path, channels: list[str], specs: list[str]) -> None:
    installed = [PrefixRecord.from_path(path) for path in prefix.glob("conda-meta/*.json")]
    records = await solve(
        channels, specs, locked_packages=installed, virtual_packages=VirtualPackage.detect()
    )
    print(f"    {len(records)} conda packages", flush=True)
    await install(records, prefix, installed_packages=installed)


def main(prefix: Path, files: list[Path]) -> None:
    documents = [yaml.safe_load(file.read_text()) for file in files]
    entries = [entry for document in documents for entry in document["dependencies"]]
    conda_specs = [entry for entry in entries if isinstance(entry, str)]
    pip_specs = [spec for entry in entries if isinstance(entry, dict) for spec in entry["pip"]]
    asyncio.run(install_conda_packages(prefix, documents[0]["channels"], conda_specs))
    if pip_specs:
        print(f"    pip: {' '.join(pip_specs)}", flush=True)
        pip = [str(prefix / "bin/python"), "-m", "pip", "install", "--quiet"]
        subprocess.run([*pip, "--root-user-action=ignore", *pip_specs], check=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), [Path(name) for name in sys.argv[2:]])
