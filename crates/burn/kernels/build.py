"""usage: build.py --check|--write OLD_PTXAS

Compiles the kernels to the PTX that the binary carries, and assembles that for each generation.
With --check it writes nothing, and fails if the PTX in the repository differs.
It needs no GPU. `.ci/run kernels` installs its tools.
"""

import ctypes
import re
import subprocess
import sys
import sysconfig
import tempfile
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
NVIDIA = Path(sysconfig.get_path("purelib")) / "nvidia"
BLACKWELL = ["100", "103", "120", "121"]
FROM_ADA = ["89", "90", *BLACKWELL]
FROM_AMPERE = ["80", "86", "87", *FROM_ADA]


@dataclass
class Module:
    name: str
    source: str
    target: str
    # The lowest that has its instructions. A driver refuses PTX that is newer than itself.
    version: str
    runs_on: list[str]


MODULES = [
    Module("memory", "memory.cu", "60", "6.0", ["60", "61", "70", "75", *FROM_AMPERE]),
    Module("scalar", "scalar.cu", "60", "6.0", ["60", "61", "70", "75", *FROM_AMPERE]),
    Module("turing", "tensor.cu", "75", "6.5", ["75"]),
    Module("ampere", "tensor.cu", "80", "7.0", FROM_AMPERE),
    Module("ada", "tensor.cu", "89", "8.4", FROM_ADA),
    Module("hopper", "hopper.cu", "90a", "8.0", ["90a"]),
]


def compile_to_ptx(module: Module) -> str:
    folder = NVIDIA / "cuda_nvrtc/lib"
    ctypes.CDLL(str(next(folder.glob("libnvrtc-builtins.so.*"))), ctypes.RTLD_GLOBAL)
    nvrtc = ctypes.CDLL(str(folder / "libnvrtc.so.12"))
    program = ctypes.c_void_p()
    source = (HERE / module.source).read_bytes()
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source, module.source.encode(), 0, None, None)
    options = [f"-arch=compute_{module.target}", f"-I{HERE}", f"-I{HERE / 'gpu'}"]
    array = (ctypes.c_char_p * len(options))(*(option.encode() for option in options))
    has_failed = nvrtc.nvrtcCompileProgram(program, len(options), array) != 0

    what = "ProgramLog" if has_failed else "PTX"
    size = ctypes.c_size_t()
    getattr(nvrtc, f"nvrtcGet{what}Size")(program, ctypes.byref(size))
    text = ctypes.create_string_buffer(size.value)
    getattr(nvrtc, f"nvrtcGet{what}")(program, text)
    if has_failed:
        sys.exit(text.value.decode())
    # NVRTC stamps its own version on its output. ptxas checks each instruction against ours.
    body = text.value.decode().split(".version ", 1)[1].split("\n", 1)[1]
    return (
        f"// Made from {module.source} by build.py.\n.version {module.version}\n{body.rstrip()}\n"
    )


def assemble(ptxas: Path, ptx: Path, target: str) -> None:
    """Also fails for a slow kernel: one whose registers spill, or whose `wgmma` runs serially."""
    with tempfile.NamedTemporaryFile() as cubin:
        command = [str(ptxas), "--verbose", f"-arch=sm_{target}", "-o", cubin.name, str(ptx)]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
    said = result.stdout + result.stderr
    if result.returncode != 0 or re.search(
        r"[1-9]\d* bytes (spill|stack)|Performance Loss|is injected", said
    ):
        sys.exit(f"{ptx.name} for sm_{target}:\n{said}")


def main() -> None:
    old_ptxas = Path(sys.argv[-1])
    for module in MODULES:
        file = HERE / "ptx" / f"{module.name}.ptx"
        ptx = compile_to_ptx(module)
        if "--check" not in sys.argv:
            file.write_text(ptx)
        elif file.read_text() != ptx:
            sys.exit(f"{file} is not what {module.source} compiles to")
        for target in module.runs_on:
            assemble(NVIDIA / "cuda_nvcc/bin/ptxas", file, target)
        if module.version < "8":
            assemble(old_ptxas, file, module.target)
        print(f"{file.name}: PTX {module.version}, assembled for {', '.join(module.runs_on)}")


if __name__ == "__main__":
    main()
