"""Builds the native CPU kernels. Everything else about the package is in pyproject.toml."""

import os
from importlib.util import find_spec
from pathlib import Path

from setuptools import Extension, find_packages, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_ext import build_ext


def is_built_in_place(extension: Extension) -> bool:
    built = Path("ops", *extension.name.split(".")).with_suffix(".so")
    inputs = [__file__, *extension.sources, *extension.depends]
    return built.exists() and built.stat().st_mtime > max(map(os.path.getmtime, inputs))


class BuildLibrary(build_ext):
    """Builds a plain shared library, which ctypes loads into any version of Python."""

    def get_ext_filename(self, fullname: str) -> str:
        return os.path.join(*fullname.split(".")) + ".so"

    def run(self) -> None:
        self.parallel = True
        # Several environments can share one checkout, and with it the libraries built in place.
        if not (self.editable_mode and all(map(is_built_in_place, self.extensions))):
            super().run()

    def get_export_symbols(self, ext: Extension) -> list[str]:
        return []


class BuildWheel(bdist_wheel):
    """Tags the wheel for its platform, but for no particular Python."""

    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", super().get_tag()[2]


jaxlib = find_spec("jaxlib")
assert jaxlib is not None and jaxlib.origin is not None, "building needs jaxlib, for its headers"
HEADERS = Path(jaxlib.origin).with_name("include")
FLAGS = ["-std=c++17", "-O3", "-g0", "-w", "-fno-math-errno", "-fvisibility=hidden"]


def library(name: str, source: str) -> Extension:
    return Extension(
        f"tracer_ops.{name}",
        sources=[f"ops/csrc/{source}"],
        depends=sorted(str(header) for header in Path("ops/csrc").rglob("*.h")),
        include_dirs=[str(HEADERS), "ops/csrc"],
        extra_compile_args=FLAGS,
        language="c++",
        optional=True,  # without a compiler the install goes on, and the kernels use pure XLA
    )


setup(
    packages=[*find_packages(include=["tracer", "tracer.*"]), *find_packages("ops")],
    ext_modules=[
        library("libtracer_kernels", "segment/handlers.cc"),
        library("libtracer_images", "layers.cc"),
        library("libtracer_sequences", "sequences.cc"),
    ],
    cmdclass={"build_ext": BuildLibrary, "bdist_wheel": BuildWheel},
)
