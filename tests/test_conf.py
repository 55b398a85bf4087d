import re
import subprocess
import sys
from pathlib import Path

import pytest
from oslo_config import cfg

from placement_sched import HostManager, Scheduler, load_cluster, load_config
from placement_sched.exceptions import InvalidInput, NoValidHost
from placement_sched.filters import BaseFilter
from placement_sched.support import ini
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
    "somebody else's class": ("enabled_filters = acme.ComputeFilter", "unknown filter 'acme"),
    "Nova's, with a stand-in": ("enabled_filters = PciPassthroughFilter", "providers and needs"),
    "all of Nova's": ("enabled_weighers = nova.scheduler.weights.all_weighers", "list them"),
    "two multipliers for one weigher": (
        "weight_multipliers = ServerGroupSoftAffinityWeigher:2,soft_rules:3",
        "both the weigher 'soft_rules'",
    ),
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


def test_files_and_folders_merge_and_an_error_names_the_right_one(tmp_path):
    (tmp_path / "d").mkdir()
    for name, text in {
        "a.conf": "count_stopped = yes\nmax_report_age = 1",
        "d/20.conf": "max_report_age = 3",
        "d/10.conf": "max_report_age = 2",
        "d/notes.txt": "max_report_age = 4",
    }.items():
        (tmp_path / name).write_text(f"[placement_sched]\n{text}")
    options = load_config(tmp_path / "a.conf", tmp_path / "d").placement_sched
    assert (options.count_stopped, options.max_report_age) == (True, 3)
    (tmp_path / "d/30.conf").write_text("[placement_sched]\n\ncount_stopped = maybe")
    with pytest.raises(InvalidInput, match=r"30\.conf: line 3"):
        load_config(tmp_path / "a.conf", tmp_path / "d")


@pytest.mark.parametrize("section", ["placement_sched_apply", "mine", "DEFAULT"])
@pytest.mark.parametrize(
    ("key", "line", "value"),
    [
        ("command", "mv {target}  # why", "mv {target}"),
        ("driver", "mine ;why", "mine"),
        ("move_command", "mv #ops ; true  # why", "mv #ops ; true"),
        ("command", "sh -c 'a ; b # c'  # it's so", "sh -c 'a ; b # c'"),
        ("command", '"a # b"', "a # b"),
        ("command", "a#b", "a#b"),
    ],
)
def test_comments_are_the_same_in_every_section(tmp_path, section, key, line, value):
    (tmp_path / "a.conf").write_text(f"[{section}]\n{key} = {line}\n[x]\npassword = a #b # why")
    sections = ini.read(tmp_path / "a.conf")
    assert sections[section][key].values == [value]
    assert sections["x"]["password"].values == ["a #b"]


def test_a_reload_reaches_managers_and_schedulers_or_changes_nothing(tmp_path):
    path = tmp_path / "a.conf"
    path.write_text("[placement_sched]\n")
    conf, big = load_config(path), guest("big", memory="60G")
    scheduler = make_scheduler("ab", [guest("old", "b", memory="8G")], conf=conf)
    assert [each.host for each in scheduler.rank(big)] == ["a"]

    good = "[placement_sched]\novercommit = memory:2\nenabled_weighers = count\n"
    path.write_text(f"{good}weight_multipliers = count:-3")
    conf.mutate_config_files()
    ranked = scheduler.rank(big)
    assert [(each.host, each.total) for each in ranked] == [("b", 0), ("a", -3)]

    path.write_text("[placement_sched]\novercommit = memory:1\nenabled_filters = nope")
    with pytest.raises(InvalidInput, match=r"line 3: .*unknown filter 'nope'"):
        conf.mutate_config_files()
    assert (scheduler.rank(big), conf.placement_sched.overcommit) == (ranked, {"memory": "2"})

    path.write_text(f"{good}enabled_filters = max_resources\nmax_resources_per_host = 1")
    conf.mutate_config_files()
    assert [each.host for each in scheduler.rank(big)] == ["a"]


def test_the_callers_own_conf_reloads_too(tmp_path):
    path, conf = tmp_path / "a.conf", cfg.ConfigOpts()
    path.write_text("[placement_sched]\n")
    conf(["--config-file", str(path)])
    scheduler = make_scheduler("a", [guest("old", "a", memory="8G")], conf=conf)
    assert not scheduler.rank(guest("big", memory="60G"))
    path.write_text("[placement_sched]\novercommit = memory:2")
    conf.mutate_config_files()
    assert scheduler.rank(guest("big", memory="60G"))


IDLE = {
    "Nova's section": ("[filter_scheduler]\nhost_subset_size = 3", "not read .*host_subset_size"),
    "Nova's ratio": (
        "[DEFAULT]\ndebug = no\ncpu_allocation_ratio = 2",
        r"\]: cpu_allocation_ratio",
    ),
    "Cinder's option": ("[DEFAULT]\nscheduler_default_weighers = x", "scheduler_default_weighers"),
    "stays with Cinder": ("[placement_sched_storage]\nscheduler_max_attempts = 3", "cinder.conf"),
    "multiplier": ("weight_multipliers = CPUWeigher:2", "line 2: .*free_cpu has no effect"),
    "a filter's option": ("max_resources_per_host = 5", "max_resources is not enabled"),
    "a weigher's option": ("chance_seed = 5", "chance is not enabled"),
    "class": ("overcommit = ram:1.5", "line 2: .*no host has any ram"),
    "label": ("enabled_weighers = metric\nmetric_label = temp", "no host has the label 'temp'"),
    "off already": ("disabled_filters = max_resources", "not enabled anyway"),
}


@pytest.mark.parametrize("case", IDLE)
def test_a_setting_without_effect_gets_one_warning(tmp_path, caplog, case):
    text, message = IDLE[case]
    (tmp_path / "a.conf").write_text(f"[placement_sched]\n{text}")
    conf = load_config(tmp_path / "a.conf")
    for _ in range(2):
        make_scheduler("a", conf=conf)
    (warning,) = caplog.messages
    assert re.search(f"a.conf: .*{message}", warning)


@pytest.mark.parametrize("profile", sorted(ETC.glob("*.conf*")), ids=lambda path: path.name)
def test_our_own_files_give_no_warning(profile, caplog):
    if profile.name != "generator.conf":
        make_scheduler("a", conf=load_config(profile))
    assert caplog.messages == []


def test_novas_aggregate_filter_reads_lists_of_values(configured):
    hosts = [host("a", labels={"tier": "gold, silver"}), host("b", labels={"tier": "aes mmx"}), "c"]
    scheduler = make_scheduler(
        hosts, conf=configured(enabled_filters="AggregateInstanceExtraSpecsFilter")
    )
    for wanted, names in [
        ({"tier": "silver"}, ["a"]),
        ({"aggregate_instance_extra_specs:tier": "<or> gold <or> tin"}, ["a"]),
        ({"tier": "<all-in> mmx aes"}, ["b"]),
        ({"tier": "<all-in> mmx sse"}, []),
    ]:
        assert [each.host for each in scheduler.rank(guest("x", host_labels=wanted))] == names


def test_a_reload_logs_no_secret(tmp_path, caplog):
    caplog.set_level("DEBUG")
    (path := tmp_path / "a.conf").write_text("[placement_sched_service]\ntoken = hunter1")
    conf = load_config(path)
    path.write_text("[placement_sched_service]\ntoken = hunter2")
    conf.mutate_config_files()
    assert (conf.placement_sched_service.token, "hunter" in caplog.text) == ("hunter2", False)


def test_a_path_given_as_conf_is_refused_when_a_cluster_is_loaded():
    with pytest.raises(InvalidInput, match="conf must be a ConfigOpts"):
        load_cluster("examples/cluster.yaml", "my.conf")


@pytest.mark.parametrize("command", ["show", "check", "convert", "resilience"])
def test_every_command_warns_of_a_setting_without_effect(cli, tmp_path, command):
    path = tmp_path / "a.conf"
    path.write_text("[placement_sched]\novercommit = vcpu:16\nchance_seed = 1\n")
    more = [tmp_path / "copy.yaml"] if command == "convert" else []
    done = cli(command, ETC.parent / "examples/cluster.yaml", *more, "--config-file", path)
    assert done.err.count("line 3: [placement_sched] chance_seed: has no effect") == 1
    assert done.err.count("overcommit: no host has any vcpu") == (command != "convert")


def test_a_section_that_nearly_names_a_plugin_s_is_named(tmp_path, caplog):
    class Tenancy(BaseFilter):
        opts, opt_group = [cfg.IntOpt("most", default=1)], "tenancy"

        def host_passes(self, host, request):
            return True

    (tmp_path / "a.conf").write_text("[tenancyy]\nmost = 2\n[database]\nurl = x\n")
    Scheduler(HostManager(conf=load_config(tmp_path / "a.conf")), filters=[Tenancy])
    assert "[tenancyy] was not read; did you mean 'tenancy'" in caplog.text
    assert "database" not in caplog.text
