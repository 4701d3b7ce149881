"""Install conda environment files into a prefix, for machines that have no conda.

Usage: install_environment.py PREFIX FILE...
"""

from __future__ import annotations

import asyncio
import shutil
import subprocess
import sys
from pathlib import Path

import yaml
from rattler import PrefixRecord, VirtualPackage, install, solve


def installed_in(prefix: Path) -> list[PrefixRecord]:
    return [PrefixRecord.from_path(path) for path in prefix.glob("conda-meta/*.json")]


async def install_conda_packages(prefix: Path, channels: list[str], specs: list[str]) -> None:
    installed = installed_in(prefix)
    records = await solve(
        channels, specs, locked_packages=installed, virtual_packages=VirtualPackage.detect()
    )
    print(f"    {len(records)} conda packages", flush=True)
    await install(records, prefix, installed_packages=installed)


def gather_licenses(prefix: Path) -> None:
    """For the wheel. They are only in the cache of packages, which may not last."""
    for record in installed_in(prefix):
        source = Path(record.extracted_package_dir, "info/licenses")
        if source.is_dir():
            target = prefix / "share/licenses" / record.name.normalized
            shutil.copytree(source, target, dirs_exist_ok=True)


def main(prefix: Path, files: list[Path]) -> None:
    documents = [yaml.safe_load(file.read_text()) for file in files]
    entries = [entry for document in documents for entry in document["dependencies"]]
    conda_specs = [entry for entry in entries if isinstance(entry, str)]
    pip_specs = [spec for entry in entries if isinstance(entry, dict) for spec in entry["pip"]]
    asyncio.run(install_conda_packages(prefix, documents[0]["channels"], conda_specs))
    gather_licenses(prefix)
    if pip_specs:
        print(f"    pip: {' '.join(pip_specs)}", flush=True)
        pip = [str(prefix / "bin/python"), "-m", "pip", "install", "--quiet"]
        subprocess.run([*pip, "--root-user-action=ignore", *pip_specs], check=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), [Path(name) for name in sys.argv[2:]])
