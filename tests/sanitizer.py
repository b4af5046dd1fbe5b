"""Builds a native library with AddressSanitizer and UBSan, and reruns a script on it."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import jax

SOURCES = Path(__file__).parents[1] / "ops" / "csrc"
COMPILER = os.environ.get("CXX", "g++")
FLAGS = "-std=c++17 -w -fPIC -shared -fsanitize=address,undefined -fno-sanitize-recover=all"


def build_and_rerun(script, source, variants):
    """`variants` maps a name to its compiler flags. The script gets the library's path."""
    runtimes = [
        subprocess.check_output([COMPILER, f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libstdc++.so")
    ]
    settings = {"ASAN_OPTIONS": "detect_leaks=0", "JAX_PLATFORMS": "cpu"}
    environment = {**os.environ, **settings, "LD_PRELOAD": " ".join(runtimes)}
    with tempfile.TemporaryDirectory() as folder:
        for name, flags in variants.items():
            library = Path(folder) / f"{name}.so"
            options = [*FLAGS.split(), *flags.split(), "-I", jax.ffi.include_dir(), "-I", SOURCES]
            subprocess.run([COMPILER, *options, SOURCES / source, "-o", library], check=True)
            subprocess.run([sys.executable, script, library], env=environment, check=True)
