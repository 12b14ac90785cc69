import functools
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from support import ROOT, SHIPPED, SMALL, assert_identical

import pblab

MARGIN = '''import pblab


class Mine(pblab.Rule):
    """F = [uT < κJ]"""

    def __init__(self, kappa=0.25):
        super().__init__()
        self.kappa = kappa

    def forward(self, J, u, T):
        return u * T < self.kappa * J
'''


@pytest.mark.parametrize(
    ("name", "expected"),
    [("hebb", [1, 1, 1]), ("perceptron", [1, 1, 0]), ("adatron", [2, 0, 0]), ("margin", [1, 1, 0])],
)
def test_formulas(name, expected):
    assert pblab.load_rule(name)(torch.ones(3), torch.tensor([2.0, 0, -0.3]), -torch.ones(3)).tolist() == expected


BREACHES = {
    "u - u.mean()": r"not elementwise: it calls mean \(bad.py:8\)",
    "u / u.abs().max()": r"not elementwise: it calls max \(bad.py:8\)",
    "u * len(u)": "not elementwise",
    "torch.rand_like(u)": r"random numbers with rand_like \(bad.py:8\)",
    "u * np.random.rand()": r"two results.*bad.py:7",
    "1.0 if u > 0 else 0.0": r"branches on a tensor's value \(bad.py:8\).*torch.where",
    "max(-u * T, 0)": r"branches on a tensor's value \(bad.py:8\)",
    "math.exp(u)": r"fails on tensors.*bad.py:8",
    "u.log()": r"gives nan at J = .*bad.py:7",
    "u[:, None]": r"returns the shape \(96, 1\)",
    "None": "returns None",
    "u.mul_(T)": "changes its input u",
    "self.__dict__.update(calls=getattr(self, 'calls', 0) + 1) or u": "changes its attribute calls",
    "undefined": r"NameError.*bad.py:8",
}


@pytest.mark.parametrize("expression", BREACHES)
def test_a_breach_is_refused_with_its_line(expression):
    head = "import math\nimport numpy as np\nimport torch\nimport pblab\n\nclass Bad(pblab.Rule):\n"
    Path("bad.py").write_text(f"{head}    def forward(self, J, u, T):\n        return {expression}\n")
    for verb in (pblab.check_rule, lambda rule: pblab.simulate(rule, SMALL, 1, engine="torch")):
        with pytest.raises(ValueError, match=f"^Bad.forward .*{BREACHES[expression]}"):
            verb("bad.py")


def test_a_buffer_that_remembers_is_refused():
    class Counts(pblab.Rule):
        def __init__(self):
            self.register_buffer("calls", torch.zeros(()))

        def forward(self, J, u, T):
            self.calls += 1
            return u

    with pytest.raises(ValueError, match="changes its attribute calls"):
        pblab.check_rule(Counts())


@pytest.mark.parametrize("rule", [lambda u, T: u, lambda u, J, T: u, lambda J, u, T, *, phi: u, lambda J, u, T, k: u])
def test_a_wrong_signature_is_refused(rule):
    with pytest.raises(ValueError, match=r"takes \(.*\) \(test_plugins.py:\d+\). It must take \(J, u, T\)"):
        pblab.check_rule(rule)


def test_a_parameter_is_not_mistaken_for_an_input():
    with pytest.raises(ValueError, match=r"takes theta.*another name"):
        pblab.check_rule(lambda J, u, T, theta=0.5: u * T < theta)


def test_a_plugin_may_import_its_neighbours_and_a_copy_of_a_shipped_rule_is_no_clash():
    Path("rules").mkdir()
    Path("rules/hebb.py").write_bytes((ROOT / "rules/hebb.py").read_bytes())
    Path("rules/_neighbour.py").write_text("GAIN = 2\n")
    Path("rules/mine.py").write_text("from _neighbour import GAIN\ndef rule(J, u, T):\n    return GAIN\n")
    before = list(sys.path)
    assert_identical(pblab.simulate("mine", SMALL, 1), pblab.simulate("hebb", SMALL, 1, eta=2))
    assert sys.path == before


def margin(J, u, T, kappa=0.25):
    return u * T < kappa * J


def test_every_way_to_give_a_rule():
    Path("rules").mkdir()
    Path("rules/local.py").write_text(MARGIN, encoding="utf-8")
    Path("two.py").write_text(MARGIN + "\n\nclass Other(Mine):\n    pass\n", encoding="utf-8")
    Path("plain.py").write_text(
        "def _helper(x):\n    return x\n\ndef rule(J, u, T, kappa=9):\n    return u * T < kappa * J\n"
    )
    typed = {}
    exec(MARGIN, typed)  # as in a notebook: no file and no source
    expected = pblab.simulate("margin", SMALL, 1)
    for rule in (
        *(
            "local",
            Path("rules/local.py"),
            "two.py:Other",
            pblab.load_rule("plain.py", kappa=0.25),
            "pblab.rules.margin",
        ),
        *(margin, functools.partial(margin, kappa=0.25), typed["Mine"], typed["Mine"](0.25)),
    ):
        curves = pblab.simulate(rule, SMALL, 1)
        assert_identical(curves, expected)
        assert curves.meta["parameters"] == {"kappa": 0.25}
    with pytest.raises(ValueError, match=r"two.py:Mine or two.py:Other"):
        pblab.load_rule("two.py")


def test_a_parameter_set_later_is_the_one_stored():
    rule = pblab.load_rule("margin")
    rule.kappa = 0.5
    assert pblab.simulate(rule, SMALL, 0).meta["parameters"] == {"kappa": 0.5}


def test_a_file_from_windows_in_an_awkward_folder(cli):
    path = Path("mes règles") / "ma règle.py"
    path.parent.mkdir()
    path.write_bytes(b"\xef\xbb\xbf" + MARGIN.replace("\n", "\r\n").encode())
    assert cli(f"run '{path}' --N 51 --t-max 1 --no-theory --out 'mes résultats'")[0] == 0
    assert_identical(pblab.load("mes résultats/ma règle"), pblab.simulate("margin", pblab.Problem(N=51), 1, runs=32))


def test_an_edit_within_the_same_second_is_seen():
    for kappa in (0.25, 0.75):
        Path("mine.py").write_text(MARGIN.replace("0.25", str(kappa)), encoding="utf-8")
        assert pblab.load_rule("mine.py").kappa == kappa


def test_listing_survives_broken_plugins_and_reports_clashes(cli, monkeypatch, tmp_path):
    Path("rules").mkdir()
    Path("rules/broken.py").write_text("def rule(J, u, T)\n")
    Path("rules/exits.py").write_text("raise SystemExit\n")
    Path("rules/hebb.py").write_text(MARGIN, encoding="utf-8")
    Path("site/theirs-1.dist-info").mkdir(parents=True)
    Path("site/theirs-1.dist-info/METADATA").write_text("Name: theirs\nVersion: 1\n")
    Path("site/theirs-1.dist-info/entry_points.txt").write_text(
        "[pblab.rules]\ntheirs = their_rule:Mine\ntwice = their_rule:Mine\ngone = nowhere:X\n"
    )
    Path("site/their_rule.py").write_text(MARGIN, encoding="utf-8")
    Path("rules/twice.py").write_text(MARGIN, encoding="utf-8")
    monkeypatch.syspath_prepend(tmp_path / "site")
    status, out, _ = cli("rules")
    lines = {line.split()[0]: line for line in out.splitlines() if line}
    assert status == 0 and set(SHIPPED) <= set(lines)
    assert all(part in lines["theirs"] for part in ("F = [uT < κJ]", "kappa=0.25", "installed: their_rule:Mine"))
    assert "broken.py:1" in lines["broken:"] and "nowhere" in lines["gone:"] and "twice clashes" in out
    assert pblab.load_rule("theirs", kappa=2).kappa == 2
    assert "hebb stands for rules" in out
    assert [type(pblab.load_rule(name)).__name__ for name in ("hebb", "pblab.rules.hebb")] == ["Mine", "Hebb"]
    with pytest.raises(ValueError, match=r"clashes.*rules.twice.py or their_rule:Mine"):
        pblab.load_rule("twice")
    assert "rules" not in sys.modules


def test_new_writes_a_working_rule_and_overwrites_nothing(cli):
    assert cli("new soft-margin")[0] == 0
    status, out, _ = cli("check soft-margin.py --source --set kappa=0.2")
    assert status == 0 and "Engine: fused" in out and "def rule(values)" in out
    curves = pblab.simulate("soft-margin.py", SMALL, 20, runs=4)
    assert np.all(curves.E_g[:, -1] < 0.2)
    Path("soft-margin.py").write_text("mine")
    assert cli("new soft-margin")[0] == 2 and Path("soft-margin.py").read_text() == "mine"
