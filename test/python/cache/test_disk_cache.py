"""Compiled code outlasts its process, and nothing that is wrong with the cache costs more than a
compile."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import downhaul as dh
from _downhaul_command import main
from downhaul import _native
from downhaul.runtime import cache_folder, disk_cache
from downhaul.runtime.cache_folder import CacheFolder
from downhaul.runtime.target import Target

X = np.arange(6.0)
BLOCK = 4096


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("DOWNHAUL_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("DOWNHAUL_CACHE_SIZE", raising=False)
    return tmp_path / "cache"


def source_of(action):
    before = dh.stats()
    action()
    compiles, hits = (dh.stats()[name] - before[name] for name in ("compiles", "disk_hits"))
    return {(1, 0): "compiler", (0, 1): "disk"}[compiles, hits]


def triple(x):
    return x * 3


def call():
    return source_of(lambda: assert_array_equal(dh.jit(triple)(X), X * 3))


def run(script, **settings):
    command, environment = [sys.executable, "-c", script], os.environ | settings
    process = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=240)
    assert process.returncode == 0, process.stderr
    return process.stdout


def key(number):
    return number.to_bytes(32)


def test_a_second_process_compiles_nothing(tmp_path):
    dh.export(lambda x: x - X, (X,)).save(tmp_path / "saved.dhp")
    script = f"""if True:
        import numpy as np, downhaul as dh

        def network(x, weights):
            for name in sorted(weights):
                x = np.tanh(x @ weights[name])
            return x.sum()

        def countdown(x):
            while x.sum() > 1:
                x = x / 2
            print("down to", x.max())

        x, weights = np.eye(16), dict.fromkeys("abc", np.eye(16) / 2)
        print(dh.jit(network)(x, weights), dh.grad(network)(x, weights).sum())
        dh.jit(countdown, dynamic=True)(x)
        print(dh.load({str(tmp_path / "saved.dhp")!r})(np.ones(6)))
        print(dh.trace(np.cumsum, x[0]).compile(arch="x86-64-v2")(x[0]))
        print(dh.stats()["compiles"], dh.stats()["disk_hits"])
    """
    *first, cold = run(script, PYTHONHASHSEED="1").splitlines()
    *second, warm = run(script, PYTHONHASHSEED="2").splitlines()
    assert (cold, warm, second) == ("5 0", "0 5", first)


def test_the_kernels_of_products_serve_other_programs_and_processes():
    script = """if True:
        import numpy as np, downhaul as dh
        from downhaul import _native
        print(dh.jit(lambda x: {})(np.ones((32, 32))).max(), len(_native.shared_objects()) > 0)
    """
    assert run(script.format("x @ x")) == "32.0 True\n"
    assert run(
        script.format("-x") + "    print(dh.jit(lambda x: x @ x + 1)(np.eye(24)).max())"
    ) == ("-1.0 True\n2.0\n")


def test_the_line_of_the_call_is_not_in_the_key():
    assert source_of(lambda: dh.jit(triple)(X)) == "compiler"
    assert source_of(lambda: dh.jit(triple)(X)) == "disk"


def test_errors_name_their_own_lines():
    first = dh.jit(lambda x, i: x[i])
    second = dh.jit(lambda x, i: x[i] )  # fmt: skip
    for function in (first, second, dh.jit(first.__wrapped__)):
        line = function.__wrapped__.__code__.co_firstlineno
        with pytest.raises(IndexError, match=f"test_disk_cache.py:{line}\n"):
            function(X, np.array([9]))
    with pytest.raises(IndexError, match="for_one"):
        dh.jit(np.take)(X, np.array([9]))  # for_one
    with pytest.raises(IndexError, match="for_another"):
        dh.jit(np.take)(X, np.array([9]))  # for_another


def test_constants_count_in_full():
    def check(values):
        result = dh.jit(lambda values: 1 / np.array(values), static_argnums=0)(values)
        with np.errstate(divide="ignore"):
            assert_array_equal(result, 1 / np.array(values))

    many = tuple(map(float, range(1, 500)))
    cases = [(*many, last) for last in (0.0, -0.0, 1.0, 1 + 2**-52)]
    assert [source_of(lambda x=x: check(x)) for x in cases * 2] == ["compiler"] * 4 + ["disk"] * 4


def test_each_target_has_its_own_entry():
    graph = dh.trace(triple, X)
    targets = [("cpu", None), ("cpu", "x86-64"), ("cpu", "x86-64-v4")]
    targets += [("cuda", "sm_80"), ("cuda", "sm_90")]
    sources = [source_of(lambda each=each: graph.compile(*each)) for each in targets * 2]
    assert sources == ["compiler"] * 5 + ["disk"] * 5


def test_another_processor_or_build_misses(monkeypatch):
    assert (call(), call()) == ("compiler", "disk")
    with monkeypatch.context() as patch:
        patch.setattr(Target, "processor", "other:1")
        assert call() == "compiler"
    monkeypatch.setattr(disk_cache, "_build", lambda: b"another")
    assert call() == "compiler"


def test_the_build_is_known_by_the_ids_of_its_libraries():
    maps = Path("/proc/self/maps").read_text().split()
    libraries = {word for word in maps if Path(word).name.startswith("libDownhaul")}
    assert len(libraries) == 2
    for library in (_native.__file__, *libraries):
        notes = subprocess.check_output(["readelf", "--notes", library], text=True)
        assert bytes.fromhex(notes.split("Build ID:")[1].split()[0]) in _native.build_id()


def test_cached_code_makes_the_same_library(tmp_path):
    for name in "ab":
        (tmp_path / name).mkdir()
        dh.trace(triple, X).compile().save_library(tmp_path / name / "triple.so")
    assert call() == "disk"
    assert (tmp_path / "a/triple.so").read_bytes() == (tmp_path / "b/triple.so").read_bytes()


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


def swap_for_another(path):
    dh.jit(np.negative)(X)
    next(each for each in path.parent.glob("*.dhc") if each != path).replace(path)


def link_elsewhere(path):
    path.symlink_to(path.replace(path.parent / "elsewhere"))


DAMAGES = {
    "empty": lambda path: path.write_bytes(b""),
    "truncated": lambda path: path.write_bytes(path.read_bytes()[:-1]),
    "flipped": flip_a_bit,
    "swapped": swap_for_another,
    "huge": lambda path: os.truncate(path, 1 << 36),
    "writable": lambda path: path.chmod(0o620),
    "link": link_elsewhere,
    "pipe": lambda path: (path.unlink(), os.mkfifo(path, 0o600)),
}


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_bad_entry_is_replaced(folder, damage):
    call()
    DAMAGES[damage](next(folder.glob("*.dhc")))
    assert (call(), call()) == ("compiler", "disk")


def test_only_what_is_private_is_trusted(folder, monkeypatch, capsys):
    call()
    assert not any(each.stat().st_mode & 0o077 for each in (folder, *folder.rglob("*")))
    folder.chmod(0o777)
    assert call() == "compiler"
    assert main(["cache", "info"]) == 0
    assert "other users can write to the folder" in capsys.readouterr().out
    folder.chmod(0o555)
    assert call() == "disk"
    folder.chmod(0o700)
    monkeypatch.setattr(os, "geteuid", lambda: folder.stat().st_uid + 1)
    assert call() == "compiler"


def test_a_folder_that_cannot_be_made(folder):
    folder.write_text("a file")
    assert (call(), call()) == ("compiler", "compiler")


def test_a_full_disk_leaves_nothing_behind(folder):
    script = """if True:
        import resource, numpy as np, downhaul as dh
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
        print(dh.jit(np.negative)(np.ones(1)))
    """
    assert run(script, PYTHONDONTWRITEBYTECODE="1") == "[-1.]\n"
    assert folder.exists() and not list(folder.rglob("*.dhc"))


@pytest.mark.parametrize("setting", [("DOWNHAUL_CACHE_DIR", "off"), ("DOWNHAUL_CACHE_SIZE", "0")])
def test_turned_off(tmp_path, monkeypatch, setting):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv(*setting)
    assert (call(), call(), os.listdir()) == ("compiler", "compiler", [])


def test_settings(monkeypatch):
    monkeypatch.delenv("DOWNHAUL_CACHE_DIR")
    monkeypatch.setenv("HOME", "/home")
    for base, path in [("/xdg", "/xdg/downhaul"), ("relative", "/home/.cache/downhaul")]:
        monkeypatch.setenv("XDG_CACHE_HOME", base)
        assert cache_folder.configured() == (path, 10**9)
    for text, limit in [("123", 123), ("1.5k", 1500), ("2 GB", 2 * 10**9), ("3MiB", 3 << 20)]:
        monkeypatch.setenv("DOWNHAUL_CACHE_SIZE", text)
        assert cache_folder.configured().limit == limit
    monkeypatch.setenv("DOWNHAUL_CACHE_SIZE", "-1")
    with pytest.raises(ValueError, match="DOWNHAUL_CACHE_SIZE must be a size"):
        dh.jit(triple)(X)


def test_eviction_keeps_what_is_used_and_seldom_scans(folder, monkeypatch):
    scans, recount = [], CacheFolder._recount
    monkeypatch.setattr(CacheFolder, "_recount", lambda *args: scans.append(recount(*args)))
    cache = CacheFolder(str(folder), 50 * BLOCK)
    for number in range(200):
        cache.write(key(number), bytes(4000))
        os.utime(folder / f"{key(number).hex()}.dhc", (number, number))
        assert cache.read(key(0)) == bytes(4000)
        assert (
            sum(each.stat().st_size for each in folder.iterdir() if each.is_file()) <= cache.limit
        )
    kept = sorted(int(each.name[:64], 16) for each in cache.entries())
    assert len(kept) >= 39 and kept[1:] == list(range(kept[1], 200))
    assert len(scans) < 20
    with pytest.raises(OSError, match="larger than the limit"):
        cache.write(key(200), bytes(cache.limit))


def test_a_lost_tally_is_counted_again(folder):
    for number in range(20):
        CacheFolder(str(folder), 100 * BLOCK).write(key(number), b"")
    (folder / "downhaul-tally").unlink()
    (smaller := CacheFolder(str(folder), 10 * BLOCK)).write(key(20), b"")
    assert len(smaller.entries()) < 10


def test_drafts_of_dead_writers_are_removed(folder):
    call()
    old, new = (folder / "downhaul-drafts" / f"{digit * 64}.dhc" for digit in "01")
    old.touch(), new.touch()
    os.utime(old, (0, time.time() - 100))
    dh.jit(np.negative)(X)
    assert (old.exists(), new.exists()) == (False, True)


def test_processes_that_are_killed_leave_it_usable():
    script = Path(__file__).with_name("kill_at_random.py")
    process = subprocess.run([sys.executable, script, "24"], capture_output=True, text=True)
    assert process.stdout.startswith("24 kills"), process.stderr


def test_the_command(folder, capsys, monkeypatch):
    def command(*words):
        assert main(["cache", *words]) == 0
        return capsys.readouterr().out

    assert "entries  0" in command("info") and "Removed 0 files" in command("clear")
    assert not folder.exists()
    call()
    size = next(folder.glob("*.dhc")).stat().st_size
    facts = {"folder": str(folder), "entries": 1, "bytes": size, "limit": 10**9, "problem": None}
    assert json.loads(command("info", "--json")) == facts
    others = {folder / "notes.txt", folder / "mine.dhc", folder / ("0" * 64)}
    for each in others:
        each.touch()
    assert command("clear").startswith("Removed 1 file,")
    assert set(folder.iterdir()) == others
    assert call() == "compiler"
    monkeypatch.setenv("DOWNHAUL_CACHE_DIR", "off")
    assert command("info") == "The cache is off.\n"
