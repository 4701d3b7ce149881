"""Takes saved programs apart and packs them again, as other tools would."""

import zipfile

MANIFEST, GRAPH, WEIGHTS = "manifest.json", "graph.mlirbc", "weights.safetensors"


def members_of(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def pack(path, members, method=zipfile.ZIP_STORED, folder=""):
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, data in members.items():
            archive.writestr(folder + name, data)
    return path
