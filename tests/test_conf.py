import subprocess
import sys
from pathlib import Path

import pytest
from oslo_config import cfg

from placement_sched import load_config
from placement_sched.exceptions import InvalidInput, NoValidHost
from placement_sched.testing import make_host as host
from placement_sched.testing import make_resource as guest
from placement_sched.testing import make_scheduler

ETC = Path(__file__).parents[1] / "etc"
CLEAN = "[placement_sched]\nenabled_weighers = count,metric\nmetric_label = température\n"

SAVED = {
    "crlf": CLEAN.replace("\n", "\r\n").encode(),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 without a mark": CLEAN.encode("utf-16-le"),
    "no final newline": CLEAN.strip().encode(),
    "indented": CLEAN.replace("\n", "\n\t").encode(),
    "letter case": CLEAN.replace("placement_sched", "Placement_Sched")
    .replace("enabled", "ENABLED")
    .encode(),
    "a comment after a value": CLEAN.replace("metric\n", "metric  # why not\n").encode(),
    "continued": CLEAN.replace("count,", "count,\n    ").encode(),
    "quoted": CLEAN.replace("count,metric", '"count, metric"').encode(),
    "shared with others": f"[DEFAULT]\nx = 1\n[placement]\nx = 1\nx = 2\n; hi\n{CLEAN}".encode(),
}


@pytest.mark.parametrize("case", SAVED)
def test_ini_files_as_people_save_them(tmp_path, case):
    (tmp_path / "a.conf").write_bytes(SAVED[case])
    options = load_config(tmp_path / "a.conf").placement_sched
    assert (options.enabled_weighers, options.metric_label) == (["count", "metric"], "température")


BAD = {
    "unknown option": ("enabled_filter = x", "line 2: unknown option .*'enabled_filters'"),
    "unknown plugin": ("enabled_weighers = statik", "line 2: .*unknown weigher 'statik'"),
    "unknown plugin to turn off": ("disabled_filters = capasity", "line 2: .*valid: affinity"),
    "unknown multiplier": ("weight_multipliers = ram:2", "line 2: .*unknown weigher 'ram'"),
    "part of a filter": ("disabled_filters = DiskFilter", "line 2: .*only part of 'capacity'"),
    "no value": ("max_resources_per_host =", "line 2: .*needs a value"),
    "NaN multiplier": ("weight_multipliers = count:nan", "line 2: .*count: expected a number"),
    "ratio": ("overcommit = cpu:-1", "line 2: .*cpu: a ratio must be above 0"),
    "not a mapping": ("overcommit = 4", r"line 2: \[placement_sched\] overcommit"),
    "boolean": ("count_stopped = maybe", "line 2: .*count_stopped: .*maybe"),
    "repeated": ("count_stopped = no\ncount_stopped = yes", "line 3: .*already set on line 2"),
    "syntax": ("hunter2", "line 2: expected 'option = value' or '.section.'$"),
    "misspelt section": (
        "[placement-sched]\ncount_stopped = yes",
        "did you mean 'placement_sched'",
    ),
    "wrong section": ("[DEFAULT]\novercommit = cpu:1", "line 3: overcommit belongs under"),
    "other section of ours": (
        "[placement_sched_storage]\nnope = 1",
        "line 3: unknown option 'nope'",
    ),
}


@pytest.mark.parametrize("case", BAD)
def test_bad_ini_files(tmp_path, case):
    text, message = BAD[case]
    (tmp_path / "a.conf").write_text(f"[placement_sched]\n{text}")
    with pytest.raises(InvalidInput, match=f"a.conf: .*{message}"):
        make_scheduler("a", conf=load_config(tmp_path / "a.conf"))


def test_an_ordinary_edit_never_removes_safety(configured):
    conf = configured(enabled_filters="max_resources,", overcommit="memory:2,")
    scheduler = make_scheduler([host("a", cpu=1)], conf=conf)
    scheduler.place_all([guest(f"r{n}", memory="32G") for n in range(4)])
    with pytest.raises(NoValidHost, match="needs 1 cpu, 0 free and needs 1 GiB memory"):
        scheduler.place(guest("x"))
    reckless = make_scheduler([host("a", cpu=1)], conf=configured(disabled_filters="capacity"))
    assert reckless.place(guest("x", cpu=99)).host == "a"


@pytest.mark.parametrize("parsed", [False, True])
def test_the_callers_own_conf(parsed):
    conf = cfg.ConfigOpts()
    if parsed:
        conf([], default_config_files=[])
    make_scheduler("a", conf=conf)
    conf.set_override("enabled_weighers", ["count"], group="placement_sched")
    scheduler = make_scheduler("a", conf=conf)
    assert scheduler.manager.conf is conf
    assert list(scheduler.explain(guest("x")).hosts[0].scores) == ["count"]
    assert "placement_sched" not in cfg.CONF


@pytest.mark.parametrize(
    ("profile", "hosts"), [("spread", "abab"), ("pack", "aaaa"), ("proxmox", "abab")]
)
def test_profiles(profile, hosts):
    scheduler = make_scheduler("ab", conf=load_config(ETC / f"{profile}.conf"))
    assert "".join(scheduler.place(guest(f"r{n}")).host for n in range(4)) == hosts


def test_the_sample_is_what_the_generator_makes_and_it_loads(tmp_path):
    generator = Path(sys.executable).with_name("oslo-config-generator")
    made, sample = tmp_path / "made.conf", ETC / "placement-sched.conf.sample"
    subprocess.run(
        [generator, "--config-file", ETC / "generator.conf", "--output-file", made], check=True
    )
    assert made.read_text() == sample.read_text(), "run: tox -e genconfig"
    assert load_config(sample).placement_sched.overcommit == {"cpu": "4.0", "memory": "1.0"}
