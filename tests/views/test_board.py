import contextlib
import functools
import json
import re
import subprocess
import sys
import time
import urllib.error
import urllib.parse
import urllib.request

import numpy as np
import pytest
from support import events

import pblab
from pblab._views.text import fenced, folder_name

OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def hostile(J, u, T):
    """F = J*u*T <b>``` $\\bad{"""
    return u * T < 0


hostile.__name__ = "$\\frac{ 名 <i>"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("board")
    return folder, pblab.simulate(hostile, pblab.Problem(N=100), np.arange(1500) / 100, runs=4, out=folder / "mine")


def served(url, path, ready=bool, body=None, **query):
    """The server reads its files in the background, so an early answer may be incomplete."""
    address = f"{url}data/plugin/{path}?{urllib.parse.urlencode(query)}"
    request = urllib.request.Request(address, body and json.dumps(body).encode(), {"Content-Type": "text/plain"})
    for _ in range(600):
        try:
            with OPENER.open(request, timeout=30) as response:
                if ready(answer := json.load(response)):
                    return answer
        except urllib.error.HTTPError as error:
            if error.code >= 500:
                raise
        time.sleep(0.1)
    raise TimeoutError(address)


@contextlib.contextmanager
def serving(folder, loader):
    fast = ["tensorboard.main", "--load_fast=true", "--host=localhost", "--samples_per_plugin=scalars=9999", "--logdir"]
    command = [sys.executable, "-u", "-m", *(fast if loader == "fast" else ["pblab", "board"]), folder, "--port=0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as server:
        try:
            line = next(line for line in server.stdout if "http://localhost:" in line)
            assert loader == "fast" or "/?smoothing=0&" in line
            yield re.search(r"http://localhost:\d+/", line)[0]
        finally:
            server.terminate()


@pytest.mark.short
@pytest.mark.usefixtures("no_figure")
@pytest.mark.parametrize("loader", ["pblab board", "fast"])
@pytest.mark.slow
def test_a_real_server_shows_everything_and_follows_a_run_that_is_extended_or_replaced(run, loader):
    folder, curves = run
    live = {"problem": pblab.Problem(N=10), "out": folder / loader, "theory": False}
    pblab.simulate("hebb", times=[1, 2], **live)
    with serving(folder, loader) as url:
        for name, source in (("simulation", curves), ("theory", curves.theory)):
            points = served(url, "scalars/scalars", lambda rows: len(rows) == 1500, run=f"mine/{name}", tag="E_g")
            np.testing.assert_allclose(np.array(points)[:, 1:].T, [np.arange(1500), source.mean("E_g")], rtol=1e-6)
        mine = {"run": "mine/simulation"}
        assert served(url, "scalars/scalars", tag="final/E_g", **mine)[0][1] == 1499
        first = served(url, "scalars/scalars", tag="loglog/log10_E_g", **mine)[0]
        assert first[1:] == [-2000, pytest.approx(np.log10(curves.mean("E_g")[1]))]
        low = served(url, "scalars/scalars", tag="band/J_low", **mine)[-1][2]
        assert low == pytest.approx(curves.mean("J")[-1] - curves.std("J")[-1])
        assert served(url, "scalars/scalars", tag="speed/examples_per_second", **mine)[-1][2] > 0
        bins = served(url, "histograms/histograms", tag="over_runs/lambda1", **mine)[-1][2]
        assert sum(count for _, _, count in bins) == 4
        assert served(url, "images/images", tag="figure", **mine)[0]["step"] == 1499
        text = served(url, "text/text", tag="rule/text_summary", **mine)[0]["text"]
        assert "J*u*T &lt;b&gt;```" in text and "<i>" not in text
        assert len(served(url, "custom_scalars/layout")["category"][0]["chart"]) == 4
        statuses = ["STATUS_SUCCESS", "STATUS_UNKNOWN"]
        request = {"allowedStatuses": statuses, "sliceSize": 9, "colParams": [{"hparam": "seed"}]}
        groups = served(url, "hparams/session_groups", lambda found: found.get("sessionGroups"), request)
        assert groups["sessionGroups"][0]["hparams"]["seed"] == "0"
        for rule, times, overwrite in (("hebb", [1, 2, 3], False), ("adatron", [0.5, 1], True)):
            latest = pblab.simulate(rule, times=times, overwrite=overwrite, **live)
            expected = [[10 * t, float(np.float32(Q))] for t, Q in zip(times, latest.Q[0], strict=True)]
            ready = functools.partial(has_points, expected)
            assert served(url, "scalars/scalars", ready, run=f"{loader}/simulation", tag="Q")


def has_points(expected, rows):
    return [row[1:] for row in rows] == expected


def test_a_dense_record_is_thinned_in_the_view_alone():
    curves = pblab.simulate("hebb", pblab.Problem(N=10), np.arange(100_001) / 10, out="run", theory=False)
    steps = [step for step, _ in events("run/simulation")["Q"]]
    assert 1000 < len(steps) <= 2000 and (steps[0], steps[-1]) == (0, 100_000)
    assert pblab.load("run").Q.shape == curves.Q.shape == (1, 100_001)


def test_users_text_stays_text():
    assert [folder_name(name) for name in ("../x", "a:b", "règle", "")] == ["_._x", "a_b", "règle", "_"]
    assert fenced("a````b") == "`````\na````b\n`````"
