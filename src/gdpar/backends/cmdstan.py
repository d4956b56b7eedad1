"""The engine that compiles a Stan program to an executable with CmdStan.

cmdstanpy finds CmdStan, builds the program and writes its inputs. The chains are started here,
because cmdstanpy's workers go on running the remaining ones after Ctrl-C.
"""

import hashlib
import os
import re
import shutil
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir
from typing import Any

import cmdstanpy
import numpy as np
from filelock import FileLock
from platformdirs import user_cache_path

from gdpar._util.arrays import Array
from gdpar._util.files import writing
from gdpar._util.progress import Progress
from gdpar._util.progress import progress as track
from gdpar.backends.base import INSTALL_CMDSTAN, ITERATION, STATS, Chains, Nuts, Program
from gdpar.errors import GdparInputError, GdparMissingDependencyError, GdparNumericalError

_OLDEST = (2, 37)
_POLL_SECONDS = 0.02
_LOG_PROB = ["method=log_prob", "constrained_params=point.json"]
_STAY = "random seed=1 init=point.json method=sample num_samples=1 algorithm=fixed_param"
_MORE_ROOM = "Set TMPDIR to a folder that has room."
_HOW_TO_INSTALL = f'{INSTALL_CMDSTAN} The default, backend="stanli", needs neither.'


def installation() -> str:
    """The folder of a CmdStan that is recent enough."""
    version = cmdstanpy.cmdstan_version()
    if version is None or version < _OLDEST:
        found = "none was found" if version is None else f"{version[0]}.{version[1]} was found"
        raise GdparMissingDependencyError(
            f'backend="cmdstan" needs CmdStan {_OLDEST[0]}.{_OLDEST[1]} or later, and {found}.'
            f" {_HOW_TO_INSTALL}",
            package="cmdstan",
        )
    return cmdstanpy.cmdstan_path()


def _executable(code: str) -> Path:
    """The cached build of ``code``, made now if no process has made it."""
    home = installation()
    key = hashlib.sha256(f"{home}\n{cmdstanpy.cmdstan_version()}\n{code}".encode()).hexdigest()
    cache = Path(os.environ.get("GDPAR_CACHE_DIR") or user_cache_path("gdpar")).absolute()
    target = cache / f"model-{key[:32]}{'.exe' if os.name == 'nt' else ''}"
    if not target.exists():
        with writing(target, "Set GDPAR_CACHE_DIR to a folder that has room."):
            cache.mkdir(parents=True, exist_ok=True)
            with FileLock(target.with_suffix(".lock")):
                if not target.exists():
                    _compile(code, target, home)
    return target


@track(None, "Compiling")
def _compile(code: str, target: Path, home: str) -> None:
    # make cannot build under a path with spaces or punctuation, which CmdStan's own never has.
    places = (gettempdir(), str(target.parent))
    plain = next((path for path in places if re.fullmatch(r"[\w./\\:-]+", path, re.ASCII)), home)
    with TemporaryDirectory(prefix="gdpar-", dir=plain) as folder:
        source = Path(folder, "model.stan")
        source.write_text(code, encoding="utf-8")
        try:
            built = cmdstanpy.compile_stan_file(source)
        except ValueError as error:
            if re.search(r"(Syntax|Semantic) error", str(error)):
                raise GdparInputError(f"Stan cannot compile the program:\n{error}") from None
            message = f"CmdStan cannot build programs here. {_HOW_TO_INSTALL}\n{error}"
            raise GdparMissingDependencyError(message, package="cmdstan") from None
        # Other processes must never see half a file under the final name.
        os.replace(shutil.move(built, target.with_suffix(".partial")), target)


def _sampler_arguments(nuts: Nuts, metric_file: bool) -> list[str]:
    adapt = f"engaged={int(nuts.warmup > 0)} delta={nuts.adapt_delta}"
    if not nuts.adapt_metric:
        adapt += f" init_buffer=0 window=0 term_buffer={nuts.warmup}"
    return (
        f"random seed={nuts.seed} method=sample num_samples={nuts.draws} num_warmup={nuts.warmup}"
        f" thin={nuts.thin} adapt {adapt} algorithm=hmc engine=nuts max_depth={nuts.max_treedepth}"
        f" metric={nuts.metric}_e stepsize={nuts.step_size or 1}"
        f" {'metric_file=metric.json' if metric_file else ''}"
    ).split()


def _write(path: Path, values: dict[str, Any]) -> None:
    with writing(path, _MORE_ROOM):
        cmdstanpy.write_stan_json(str(path), values)


def _table(path: Path, columns: int) -> Array:
    """The first ``columns`` of one of CmdStan's output files."""
    with path.open(encoding="utf-8", errors="replace") as lines:
        rows = (line for line in lines if not line.startswith("#"))
        return np.loadtxt(rows, delimiter=",", skiprows=1, usecols=range(columns), ndmin=2)


def _named(path: Path) -> dict[str, Array]:
    """Every column of an output file, under the label that Stan's summary gives it."""
    with path.open(encoding="utf-8", errors="replace") as lines:
        header = next(line for line in lines if not line.startswith("#")).strip().split(",")
    parts = (name.split(".") for name in header)
    labels = [f"{name}[{','.join(cell)}]" if cell else name for name, *cell in parts]
    return dict(zip(labels, _table(path, len(labels)).T, strict=True))


def _console(folder: Path, run: int) -> str:
    return (folder / f"{run}.log").read_text(encoding="utf-8", errors="replace")


def _complaint(folder: Path, run: int) -> str:
    """The end of the console, where CmdStan gives its reason for stopping."""
    return "\n".join(_console(folder, run).strip().splitlines()[-6:])


def _iterations(folder: Path, run: int) -> int:
    return max((int(count) for _, count in ITERATION.findall(_console(folder, run))), default=0)


class CmdStanEngine:
    """Runs a program with CmdStan; see ``gdpar.backends.base.Engine``."""

    def __init__(self, program: Program) -> None:
        self._program = program
        # Loading the model also puts the libraries that it needs on Windows' search path.
        self._exe = str(cmdstanpy.CmdStanModel(exe_file=_executable(program.code)).exe_file)

    @contextmanager
    def _workspace(self) -> Iterator[Path]:
        with TemporaryDirectory(prefix="gdpar-") as folder:
            _write(Path(folder, "data.json"), self._program.data)
            yield Path(folder)

    @contextmanager
    def _process(
        self, folder: Path, run: int, refresh: int, arguments: list[str]
    ) -> Iterator[subprocess.Popen[bytes]]:
        """A process that writes ``<run>.csv`` and ``<run>.log``, and ends with the context."""
        # At the default precision, draws with a large mean and a small spread would all be equal.
        files = f"data file=data.json output file={run}.csv sig_figs=17 refresh={refresh}".split()
        with (
            (folder / f"{run}.log").open("wb") as log,
            subprocess.Popen(
                [self._exe, *files, *arguments], cwd=folder, stdout=log, stderr=log
            ) as process,
        ):
            try:
                yield process
            finally:
                process.kill()

    def _once(self, folder: Path, arguments: list[str]) -> bool:
        """Whether a run, which writes ``0.csv``, succeeds."""
        with self._process(folder, 0, 0, arguments) as process:
            if not process.wait():
                return True
        # CmdStan opens its output only once it has accepted the data.
        if not (folder / "0.csv").exists():
            raise GdparNumericalError(f"Stan cannot load the data: {_complaint(folder, 0)}")
        return False

    def log_density(self, point: Array) -> tuple[float, Array]:
        dim = len(point)
        with self._workspace() as folder:
            _write(folder / "point.json", {"params_r": np.asarray(point, dtype=float)})
            if not self._once(folder, ["method=log_prob", "unconstrained_params=point.json"]):
                return -np.inf, np.full(dim, np.nan)
            row = _table(folder / "0.csv", 1 + dim)[0]
        return float(row[0]), row[1:]

    def generate(self, points: Array, seed: int) -> Array:
        """The generated quantities, a row for each of ``points``; NaN where Stan refuses."""
        names = [
            ".".join([name, *(str(i + 1) for i in reversed(cell))])
            for name, shape in self._program.parameters.items()
            for cell in np.ndindex(shape[::-1])
        ]
        with self._workspace() as folder:
            with writing(path := folder / "points.csv", _MORE_ROOM):
                np.savetxt(path, points, "%.17g", ",", header=",".join(names), comments="")
            method = "method=generate_quantities fitted_params=points.csv"
            if not self._once(folder, f"random seed={seed} {method}".split()):
                raise GdparNumericalError(f"Stan could not run: {_complaint(folder, 0)}")
            return np.column_stack(list(_named(folder / "0.csv").values()))

    def saved_at(self, values: dict[str, Array]) -> dict[str, Array]:
        with self._workspace() as folder:
            _write(folder / "point.json", values)
            # The sampler alone would start a missing parameter at random.
            if not (self._once(folder, _LOG_PROB) and self._once(folder, _STAY.split())):
                reason = _complaint(folder, 0)
                raise GdparInputError(f"Stan cannot use the parameters' values: {reason}")
            return {k: v for k, v in _named(folder / "0.csv").items() if not k.endswith("__")}

    def sample_saved(self, nuts: Nuts) -> tuple[dict[str, Array], dict[str, Array]]:
        with self._workspace() as folder:
            self._run(folder, nuts, _sampler_arguments(nuts, False), Progress(0, "", visible=False))
            chains = [_named(folder / f"{chain + 1}.csv") for chain in range(nuts.chains)]
        table, first = np.array([list(chain.values()) for chain in chains]).mT, len(STATS)
        run = Chains.from_columns(table[..., :first], table[..., first:])
        return run.named(list(chains[0])[first:]), run.stats

    def sample(
        self, nuts: Nuts, inits: Array, inv_metric: Array | None, progress: bool = False
    ) -> Chains:
        chains, first = range(1, nuts.chains + 1), len(STATS)
        with self._workspace() as folder:
            if inv_metric is not None:
                _write(folder / "metric.json", {"inv_metric": inv_metric})
            for chain, start in zip(chains, inits, strict=True):
                _write(folder / f"start{chain}.json", self._program.unpack(start))
            with track(nuts.transitions, "Sampling", progress and nuts.refresh > 0) as bar:
                self._run(folder, nuts, _sampler_arguments(nuts, inv_metric is not None), bar)
            columns = first + self._program.dim
            table = np.stack([_table(folder / f"{chain}.csv", columns) for chain in chains])
        return Chains.from_columns(table[..., :first], table[..., first:])

    def _run(self, folder: Path, nuts: Nuts, arguments: list[str], bar: Progress) -> None:
        """Run the chains, ``parallel_chains`` at a time, and stop them all at a failure."""
        started: dict[int, subprocess.Popen[bytes]] = {}
        refresh = nuts.refresh if bar.visible else 0
        with ExitStack() as stack:
            while True:
                codes = [process.poll() for process in started.values()]
                for chain, code in enumerate(codes, 1):
                    if code:
                        reason = _complaint(folder, chain)
                        raise GdparNumericalError(f"The sampler could not run: {reason}")
                if bar.visible:
                    bar.update(sum(_iterations(folder, chain) for chain in started) - bar.done)
                if codes.count(0) == nuts.chains:
                    return
                if len(started) < nuts.chains and codes.count(None) < nuts.parallel_chains:
                    chain = len(started) + 1
                    start = f"start{chain}.json"
                    own = [
                        f"id={chain}",
                        *[f"init={start}"] * (folder / start).exists(),
                        *arguments,
                    ]
                    started[chain] = stack.enter_context(self._process(folder, chain, refresh, own))
                else:
                    time.sleep(_POLL_SECONDS)
