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


def changed_bytes(data, rng):
    data, at = bytearray(data), rng.randrange(len(data))
    match rng.randrange(6):
        case 0:
            data[at] ^= 1 << rng.randrange(8)
        case 1:
            data[at : at + 8] = rng.choice([b"\0", b"\xff"]) * len(data[at : at + 8])
        case 2:
            del data[at : at + rng.randrange(1, 9)]
        case 3:
            data.insert(at, rng.choice(b'09-",[{\xff'))
        case 4:  # the next or previous small number of bytecode
            data[at] = (data[at] + rng.choice([2, -2])) % 256
        case 5:
            data[at] = rng.choice(data)
    return bytes(data)
