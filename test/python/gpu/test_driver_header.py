"""The runtime declares the driver's functions itself. The C++ compiler holds them to NVIDIA's."""

import os
import re
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]
HEADERS = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda")) / "include"
DECLARATIONS = (ROOT / "lib/Runtime/Cuda/Driver.h").read_text()

pytestmark = pytest.mark.skipif(
    not (HEADERS / "cuda.h").exists(), reason="CUDA_HOME names no CUDA toolkit"
)

NAMES = {
    "Status::Success": "CUDA_SUCCESS",
    "Status::OutOfMemory": "CUDA_ERROR_OUT_OF_MEMORY",
    "Status::NotInitialized": "CUDA_ERROR_NOT_INITIALIZED",
    "Status::NotReady": "CUDA_ERROR_NOT_READY",
    "Status::CaptureUnsupported": "CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED",
    "DeviceAttribute::MaxGridSize": "CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X",
    "DeviceAttribute::CapabilityMajor": "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR",
    "DeviceAttribute::CapabilityMinor": "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR",
    "DeviceAttribute::MaxSharedBytesWithOptIn": (
        "CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"
    ),
    "KernelAttribute::MaxDynamicSharedBytes": "CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES",
    "JitOption::ErrorLog": "CU_JIT_ERROR_LOG_BUFFER",
    "JitOption::ErrorLogBytes": "CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES",
    "EventFlags::NoTiming": "CU_EVENT_DISABLE_TIMING",
}

PRELUDE = """
#include "lib/Runtime/Cuda/Driver.h"
#include <cuda.h>
#include <string_view>
#include <type_traits>
using namespace downhaul::runtime::cuda;

#define QUOTED(name) #name
#define SYMBOL(name) std::string_view(QUOTED(name))

// A `void *` stands for a handle or a device address. Other pointers lead to equal sizes.
template <typename Ours, typename Theirs>
constexpr bool isPassedAlike() {
  using Target = std::remove_pointer_t<Ours>;
  if constexpr (std::is_void_v<Target>)
    return sizeof(Theirs) == sizeof(void *);
  else if constexpr (std::is_pointer_v<Ours> && std::is_pointer_v<Theirs>)
    return isPassedAlike<Target, std::remove_pointer_t<Theirs>>();
  else
    return sizeof(Ours) == sizeof(Theirs) && std::is_pointer_v<Ours> == std::is_pointer_v<Theirs>;
}

template <typename... Ours, typename... Theirs>
constexpr bool agree(Driver::Function<Ours...> Driver::*, CUresult (*)(Theirs...)) {
  return (isPassedAlike<Ours, Theirs>() && ...);
}
"""


def failures(*conditions):
    source = PRELUDE + "".join(f"static_assert({each});\n" for each in conditions)
    folders = [f"-I{folder}" for folder in (ROOT, ROOT / "include", HEADERS)]
    command = ["g++", "-std=c++17", "-fsyntax-only", *folders, "-xc++", "-"]
    process = subprocess.run(command, input=source, capture_output=True, text=True, timeout=240)
    return process.stderr if process.returncode else ""


def conditions_for(member, symbol):
    """The header's macro for a function's plain name gives the version that callers get."""
    plain = re.sub(r"_v\d$", "", symbol)
    return f"agree(&Driver::{member}, {symbol})", f'SYMBOL({plain}) == "{symbol}"'


def test_functions_have_the_headers_versions_and_parameters():
    functions = re.findall(r'(\w+)\{this,\s*"(\w+)"\}', DECLARATIONS)
    assert len(functions) == DECLARATIONS.count("{this,") > 20
    assert not failures(*(each for function in functions for each in conditions_for(*function)))


def test_constants_have_the_headers_values():
    enums = re.findall(r"enum class (\w+)[^{]*\{([^}]*)\}", DECLARATIONS)
    ours = [f"{kind}::{name}" for kind, body in enums for name in re.findall(r"(\w+) =", body)]
    simulated = re.findall(r"X\((\w+), (\d+)\)", (ROOT / "test/simulator/Status.h").read_text())
    assert ours and simulated
    assert not failures(
        *(f"int({name}) == {NAMES[name]}" for name in ours),
        *(f"CUDA_ERROR_{name} == {code}" for name, code in simulated),
    )


def test_a_wrong_declaration_is_noticed():
    old_version = conditions_for("allocate", "cuMemAlloc")[1]
    narrow_result = conditions_for("getDevice", "cuDeviceTotalMem_v2")[0]
    assert failures(old_version, narrow_result).count("static assertion failed") == 2
