"""A fit survives a file, a pickle and a copy; a bad file is refused."""

import copy
import json
import pickle
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from shaped_fits import SHAPES, quick, shaped, table

import gdpar
from gdpar.results.storage.archive import read_archive, write_archive
from gdpar.results.storage.values import decode, encode

DATA = Path(__file__).parents[2] / "data"


def through_file(fit, folder):
    fit.save(folder / "my fit é.npz")
    return gdpar.load_fit(folder / "my fit é.npz")


ROUTES = {
    "file": through_file,
    "pickle": lambda fit, _: pickle.loads(pickle.dumps(fit)),
    "copy": lambda fit, _: copy.deepcopy(fit),
}


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("shape", SHAPES)
def test_a_fit_comes_back_whole(shape, route, tmp_path):
    fit = shaped(shape)
    code, density = fit.stan_code, fit.log_lik()  # these fill caches, which must travel too
    back = ROUTES[route](fit, tmp_path)
    pd.testing.assert_frame_equal(back.summary(), fit.summary(), check_exact=True)
    pd.testing.assert_frame_equal(back.design.data, fit.design.data)
    np.testing.assert_allclose(back.log_lik(), density, rtol=1e-11, atol=1e-12)
    assert back.stan_code == code
    for field in ("warnings", "sampler", "shrinkage", "prior", "identifiability_report"):
        assert getattr(back, field) == getattr(fit, field)
    assert repr(back.diagnostics) == repr(fit.diagnostics)
    assert list(back.call) == list(fit.call)
    for name, value in fit.call.items():
        if isinstance(value, np.random.Generator):
            assert back.call[name].bit_generator.state == value.bit_generator.state
        else:
            assert type(back.call[name]) is type(value)
            assert np.all(back.call[name] == value)


def test_the_stored_call_repeats_the_fit(tmp_path):
    back = through_file(shaped("grouped"), tmp_path)
    pd.testing.assert_frame_equal(quick(back.design.data, **back.call).summary(), back.summary())


def test_dropped_rows_and_matrix_outcomes_are_kept(tmp_path):
    data = table().assign(both=list(table()[["y", "y2"]].to_numpy()))
    data.loc["r3", "x"] = np.nan
    fit = quick(data, formula="both ~ x", na_action="drop", weights=data["wt"].to_numpy())
    back = through_file(fit, tmp_path)
    assert list(back.design.dropped) == ["r3"]
    np.testing.assert_allclose(back.log_lik(), fit.log_lik(), rtol=1e-11)


@pytest.mark.parametrize("bits", [np.random.PCG64, np.random.MT19937, np.random.Philox])
def test_a_generator_goes_on_where_it_stopped(bits):
    generator, arrays = np.random.Generator(bits(5)), {}
    generator.spawn(2), generator.random(3)
    back = decode(json.loads(json.dumps(encode(generator, arrays))), arrays)
    assert back.random() == generator.random()
    assert back.spawn(1)[0].random() == generator.spawn(1)[0].random()


def test_a_subclass_keeps_its_own_fields(tmp_path, monkeypatch):
    @dataclass(frozen=True, eq=False)
    class Tuned(gdpar.Fit):
        extra: dict

    fit = shaped("plain")
    extra = {"mode": np.eye(2), 3: (1.5, np.inf), "table": table()[["x", "wt"]]}
    tuned = Tuned(fit.options, fit.problem, fit.posterior, fit.shrinkage, fit.warnings, extra)
    with pytest.raises(gdpar.GdparInputError, match="Tuned"):
        tuned.save(tmp_path / "fit.npz")
    monkeypatch.setattr(gdpar, "Tuned", Tuned, raising=False)
    monkeypatch.setattr(gdpar, "__all__", [*gdpar.__all__, "Tuned"])
    back = through_file(tuned, tmp_path)
    assert type(back) is Tuned and back.extra[3] == (1.5, np.inf)
    np.testing.assert_array_equal(back.extra["mode"], np.eye(2))
    pd.testing.assert_frame_equal(back.extra["table"], extra["table"])


def test_the_sample_of_version_1_opens_in_a_new_process():
    script = """
import json, sys, gdpar
fit = gdpar.load_fit(sys.argv[1])
new = fit.design.data.iloc[::20]
print(json.dumps({
    "prior": fit.prior.used,
    "usable": bool(repr(fit) and fit.stan_code and fit.parametrization),
    "summary": fit.summary()[["mean", "sd", "ess_bulk"]].to_dict("split"),
    "predictions": fit.predict(new, type="response", summary="mean_se")["mean"].tolist(),
    "elpd_loo": gdpar.gdpar_loo(fit, refits=0).elpd_loo,
}))"""
    run = subprocess.run(
        [sys.executable, "-c", script, DATA / "fit_1.npz"], capture_output=True, text=True
    )
    assert run.returncode == 0, run.stderr
    found, expected = json.loads(run.stdout), json.loads((DATA / "fit_1.json").read_bytes())
    assert found["usable"] and dict(found["prior"]) == dict(expected["prior"])
    now, then = (pd.DataFrame(**own["summary"]) for own in (found, expected))
    derived = {"Intercept", "sigma.Intercept", "slope[z]", "slope[w]"}
    assert set(now.index) - set(then.index) == derived
    np.testing.assert_allclose(now.loc[then.index], then, rtol=1e-8)
    np.testing.assert_allclose(found["predictions"], expected["predictions"], rtol=1e-8)
    assert found["elpd_loo"] == pytest.approx(expected["elpd_loo"], abs=0.01)


def test_the_sample_of_version_2_keeps_its_group_effects():
    fit = gdpar.load_fit(DATA / "fit_2.npz")
    expected = json.loads((DATA / "fit_2.json").read_bytes())["means"]
    assert {"sigma_theta_ref", "sd_plot[x]", "cor_plot[Intercept,x]"} <= set(expected)
    assert fit.summary()["mean"][list(expected)].to_dict() == pytest.approx(expected, rel=1e-8)


@pytest.mark.parametrize("name", ["counts_fit_1", "fit_2"])
def test_samples_keep_their_priors_and_predictions(name):
    fit = gdpar.load_fit(DATA / f"{name}.npz")
    expected = json.loads((DATA / f"{name}.json").read_bytes())
    assert dict(fit.prior.used) == expected["prior"]
    np.testing.assert_allclose(fit.predict()[:, :5].mean(axis=0), expected["predictions"])


@pytest.fixture
def saved(tmp_path):
    shaped("grouped").save(tmp_path / "fit")
    return tmp_path / "fit"


def rewrite(path, change):
    """Change the content and give it a valid checksum, as another writer would."""
    with read_archive(path) as (content, arrays):
        change(content)
    write_archive(path, content, arrays)


def test_the_order_of_blocks_does_not_matter(saved):
    rewrite(saved, lambda content: content["draws"].reverse())
    pd.testing.assert_frame_equal(gdpar.load_fit(saved).summary(), shaped("grouped").summary())


@pytest.mark.parametrize("share", [0, 0.001, 0.5, 0.9999])
def test_a_file_cut_short_is_refused(saved, share):
    saved.write_bytes(saved.read_bytes()[: int(share * saved.stat().st_size)])
    with pytest.raises(gdpar.GdparInputError, match="cut short"):
        gdpar.load_fit(saved)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 2', '"version": 3', "Upgrade gdpar"),
        ("normal(0, 2)", "normal(0, 3)", "changed"),
    ],
)
def test_a_newer_or_edited_header_is_refused(saved, old, new, message):
    members = dict(np.load(saved))
    text = members["header"].tobytes().replace(old.encode(), new.encode(), 1)
    with saved.open("wb") as file:
        np.savez(file, **members | {"header": np.frombuffer(text, np.uint8)})
    with pytest.raises(gdpar.GdparInputError, match=message):
        gdpar.load_fit(saved)


@pytest.mark.parametrize(
    ("array", "message"), [(np.zeros(240, int), "changed"), (np.array([{}]), "allow_pickle")]
)
def test_an_edited_or_pickled_array_is_refused(saved, array, message):
    members = dict(np.load(saved))
    with saved.open("wb") as file:
        np.savez(file, **members | {"design.kept": array})
    with pytest.raises(gdpar.GdparInputError, match=message):
        gdpar.load_fit(saved)


@pytest.mark.parametrize(
    "change",
    [
        lambda c: c["draws"].pop(),
        lambda c: c.update({"class": "gdpar"}),
        lambda c: c["fields"].update(call={"eval": "1"}),
        lambda c: c["model"].pop("calibration"),
        lambda c: c["design"]["terms"][0].update(formula="~I(__import__('os').mkdir('ran'))"),
    ],
)
def test_content_that_makes_no_sense_is_refused_and_never_run(saved, change, monkeypatch):
    monkeypatch.chdir(saved.parent)
    rewrite(saved, change)
    with pytest.raises(gdpar.GdparInputError, match="Cannot load"):
        gdpar.load_fit(saved)
    assert list(saved.parent.iterdir()) == [saved]


def test_other_files_are_refused(tmp_path):
    np.savez(tmp_path / "other.npz", x=[1])
    for path in (tmp_path / "other.npz", tmp_path / "absent.npz", tmp_path, None):
        with pytest.raises(gdpar.GdparInputError):
            gdpar.load_fit(path)


def test_an_interrupted_save_leaves_the_earlier_file(saved, monkeypatch):
    def interrupted(file, **_):
        file.write(b"half")
        raise KeyboardInterrupt

    before = saved.read_bytes()
    monkeypatch.setattr(np, "savez", interrupted)
    with pytest.raises(KeyboardInterrupt):
        shaped("plain").save(saved)
    assert saved.read_bytes() == before and list(saved.parent.iterdir()) == [saved]
