"""The dependencies, less stanli on Linux with musl, for which it has no wheel and no source."""

import platform
import sys
import tomllib
from pathlib import Path

from setuptools import setup

project = tomllib.loads(Path(__file__).with_name("pyproject.toml").read_text(encoding="utf-8"))
needs = project["tool"]["gdpar"]["dependencies"]
musl = sys.platform == "linux" and platform.libc_ver()[0] != "glibc"
setup(install_requires=[line for line in needs if not (musl and line.startswith("stanli"))])
