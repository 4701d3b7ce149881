# ruff: noqa: F821 (lit provides `config`)
import os

import lit.formats

config.name = "downhaul"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir", ".test"]
config.excludes = ["python", "Inputs"]
config.test_source_root = f"{config.source_root}/test"
config.test_exec_root = f"{config.build_root}/test"

tools = [f"{config.build_root}/bin", f"{config.llvm_root}/libexec/llvm", f"{config.llvm_root}/bin"]
config.environment["PATH"] = os.pathsep.join([*tools, config.environment["PATH"]])
config.environment["DOWNHAUL_CACHE_DIR"] = "off"
# A sanitizer's usual exit status is 1, which `not` would take for a diagnostic.
config.environment |= dict.fromkeys(["ASAN_OPTIONS", "UBSAN_OPTIONS"], "abort_on_error=1")
config.substitutions.append(("%{source}", config.source_root))
config.substitutions.append(("%{build}", config.build_root))
config.substitutions.append(("%{llvm}", config.llvm_root))
