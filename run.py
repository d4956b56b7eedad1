"""Set gdpar up in .venv, then run its first example or its tests.

python run.py example
python run.py test [pytest arguments]
"""

import os
import platform
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
PYTHON = VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
OLDEST_PYTHON = (3, 11)
# The tests already fill every core, so BLAS threads would only compete with them.
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
NO_MUSL_WHEELS = ("torch", "gdpar[")
COMMANDS = {
    "example": ("examples", ["examples/first_fit.py"], {}),
    "test": ("test", ["-m", "pytest", "-n", "auto", "--maxprocesses", "8"], ONE_THREAD),
}


def requirements(extra, musl):
    """The arguments of ``pip install``."""
    if not musl:
        return ["--editable", f".[{extra}]"]
    import tomllib  # not in the old Pythons that `main` turns away

    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    wanted = project["optional-dependencies"][extra]
    return ["--editable", ".", *(line for line in wanted if not line.startswith(NO_MUSL_WHEELS))]


def install(extra):
    """Install the checkout with ``extra``, unless that was done for this pyproject.toml."""
    stamp = VENV / f"installed-{extra}"
    wanted = os.fsencode(ROOT) + (ROOT / "pyproject.toml").read_bytes()
    if PYTHON.exists() and stamp.exists() and stamp.read_bytes() == wanted:
        return
    print(f"Installing gdpar in {VENV}", file=sys.stderr, flush=True)
    venv.create(VENV, with_pip=True, symlinks=os.name != "nt")
    pip = [PYTHON, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    musl = sys.platform == "linux" and platform.libc_ver()[0] != "glibc"
    if subprocess.call([*pip, *requirements(extra, musl)], cwd=ROOT):
        sys.exit("The installation failed; pip gives the reason above.")
    stamp.write_bytes(wanted)


def main(command=None, *arguments):
    if command not in COMMANDS:
        sys.exit(__doc__)
    if sys.version_info < OLDEST_PYTHON:
        sys.exit("gdpar needs Python {}.{} or later.".format(*OLDEST_PYTHON))
    extra, program, settings = COMMANDS[command]
    install(extra)
    return subprocess.call([PYTHON, *program, *arguments], cwd=ROOT, env=os.environ | settings)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
