"""What pyproject.toml cannot say: the packages of two folders, and the dependencies on musl."""

import platform
import sys
import tomllib
from pathlib import Path

from setuptools import setup

root = Path(__file__).parent
tool = tomllib.loads((root / "pyproject.toml").read_text(encoding="utf-8"))["tool"]
needs = tool["gdpar"]["dependencies"]
# stanli has no wheel for Linux with musl, and no source.
musl = sys.platform == "linux" and platform.libc_ver()[0] != "glibc"
setup(
    install_requires=[line for line in needs if not (musl and line.startswith("stanli"))],
    packages=sorted(
        ".".join([package, *marker.parent.relative_to(root / folder).parts])
        for package, folder in tool["setuptools"]["package-dir"].items()
        for marker in (root / folder).rglob("__init__.py")
    ),
)
