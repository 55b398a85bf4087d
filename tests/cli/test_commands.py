import json
import subprocess
import sys
from pathlib import Path

import pytest

from placement_sched import AntiAffinity, Cluster, load_cluster, save_cluster
from placement_sched.filters.traits import TraitsFilter
from placement_sched.support.wording import redacted
from placement_sched.testing import make_host, make_resource

EXAMPLE = Path(__file__).parents[2] / "examples" / "cluster.yaml"


def test_place_changes_a_file_only_with_save(cli, tmp_path):
    before = EXAMPLE.read_bytes()
    flags = ["--cpu", 2, "--memory", "4G", "--count", 3, "--format", "json"]
    first = cli("place", EXAMPLE, *flags, "--save", tmp_path / "new.yaml").json["placements"]
    assert EXAMPLE.read_bytes() == before
    saved = load_cluster(tmp_path / "new.yaml").resources[-3:]
    assert first == [{"resource": r.id, "host": r.host} for r in saved]
    again = cli("place", tmp_path / "new.yaml", *flags).json["placements"]
    assert [each["resource"] for each in again] == ["new-4", "new-5", "new-6"]


ANSWERS = {
    "show": (["show", "--resources"], 0, ["90%", "54 GiB / 60 GiB", "archive"]),
    "check": (["check"], 0, ["Every rule holds"]),
    "place": (
        ["place", "--memory", "4G", "--require", "!SSD", "--id", "job"],
        0,
        ["job  ", "node4"],
    ),
    "too many": (
        ["place", "--memory", "40G", "--count", 5],
        1,
        ["28 GiB free", "3 of 5 would fit"],
    ),
    "explain": (["explain", "db"], 0, ["chosen", "its group is on node1", "lacks the trait SSD"]),
    "explain a new one": (["explain", "--demand", "gpu=1"], 1, ["needs 1 gpu, 0 free"]),
    "moves along": (["migrate", "db"], 0, ["can migrate to node3", "moves along", "restart"]),
    "relocate": (["relocate", "mail", "node4"], 0, ["can relocate to node4", "restart"]),
    "blocked": (["migrate", "web1", "node2"], 1, ["web2", "blocks (web-apart)"]),
    "nowhere to go": (["migrate", "db", "--exclude", "node3"], 1, ["no valid host for db"]),
}


@pytest.mark.parametrize("case", ANSWERS)
def test_answers(cli, case):
    (command, *flags), code, words = ANSWERS[case]
    table, data = (cli(command, EXAMPLE, *flags, "--format", form) for form in ("table", "json"))
    assert (table.code, data.code, table.err, data.err) == (code, code, "", "")
    assert [word for word in words if word not in table.out] == []
    assert isinstance(data.json, dict)


def test_a_move_in_json_and_saved(cli, tmp_path):
    answer = cli("migrate", EXAMPLE, "db", "--format", "json", "--save", tmp_path / "c.json").json
    assert (answer["resource"], answer["host"]) == ("db", "node3")
    assert answer["comigrated"] == answer["restarts"] == ["cache"]
    hosts = {r.id: r.host for r in load_cluster(tmp_path / "c.json").resources}
    assert hosts["db"] == hosts["cache"] == "node3"


BAD = {
    "no unit": (["place", EXAMPLE, "--memory", 4], "--memory: 4 would be bytes"),
    "negative": (["place", EXAMPLE, "--cpu=-1"], "--cpu: '-1' is negative"),
    "no count": (["place", EXAMPLE, "--count", 0], "--count: expected a whole number"),
    "endless": (["place", EXAMPLE, "--count", 10**9], "from 1 to 1000000"),
    "pair": (["place", EXAMPLE, "--label", "web"], "--label: expected KEY=VALUE"),
    "excluded typo": (["place", EXAMPLE, "--exclude", "node9"], "unknown host 'node9'"),
    "taken id": (["place", EXAMPLE, "--id", "db"], "already placed"),
    "both": (["explain", EXAMPLE, "db", "--cpu", 1], "or flags"),
    "unknown id": (["migrate", EXAMPLE, "dbb"], "did you mean 'db'"),
    "no file": (["show", "gone.yaml"], "gone.yaml: cannot read"),
    "no ini": (["show", EXAMPLE, "--config-file", "gone.conf"], "gone.conf: cannot read"),
    "nowhere to save": (["convert", EXAMPLE, "/gone/c.json"], "/gone/c.json: cannot write"),
    "unknown scheme": (["show", "redis://u:hunter2@127.0.0.1"], "or platform 'redis'"),
    "not quite a URL": (["show", " postgresql://u:hunter2@127.0.0.1/d"], "cannot read"),
    "stray URL": (["show", EXAMPLE, "postgresql://u:hunter2@127.0.0.1/d"], "u:***@127.0.0.1"),
}


@pytest.mark.parametrize("case", BAD)
def test_bad_input_is_one_message_and_exit_2(cli, case):
    arguments, message = BAD[case]
    outcome = cli(*arguments)
    assert (outcome.code, outcome.out, outcome.err.count("\n")) == (2, "", 1)
    assert message in outcome.err
    assert "hunter2" not in outcome.err


def test_a_plugin_that_raises_is_exit_3_and_saves_nothing(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(TraitsFilter, "filter_hosts", lambda *_: 1 / 0)
    outcome = cli("place", EXAMPLE, "--save", tmp_path / "c.json")
    assert outcome.code == 3
    assert outcome.err == (
        "placement-sched: error: filter 'traits' failed: ZeroDivisionError: division by zero\n"
    )
    assert not (tmp_path / "c.json").exists()


def test_a_crash_does_not_look_like_a_refusal(cli, monkeypatch):
    monkeypatch.setattr("placement_sched.cli.terminal.table", lambda *_, **__: 1 / 0)
    outcome = cli("show", EXAMPLE)
    assert (outcome.code, outcome.err.count("\n")) == (3, 1)
    assert "Traceback" in cli("show", EXAMPLE, "--debug").err


def test_a_store_is_left_alone_if_the_copy_cannot_be_saved(cli, tmp_path):
    store = f"sqlite:///{tmp_path}/state.db"
    assert cli("convert", EXAMPLE, store).code == 0
    assert cli("place", store, "--save", tmp_path / "gone" / "c.json").code == 2
    assert cli("place", store, "--save", tmp_path / "state.db").code == 2
    assert "is a SQLite database" in cli("convert", store, tmp_path / "state.db").err
    assert load_cluster(store) == load_cluster(EXAMPLE)
    assert f"write {store}" in cli("show", tmp_path / "state.db").err


def test_check_reads_a_conflict_that_other_commands_refuse(cli, tmp_path):
    cluster = load_cluster(EXAMPLE)
    rules = [*cluster.rules, AntiAffinity("no", ["db", "cache"])]
    save_cluster(Cluster(cluster.hosts, cluster.resources, rules), tmp_path / "c.json")
    checked = cli("check", tmp_path / "c.json", "--format", "json")
    assert (checked.code, checked.json["findings"][0]["rules"]) == (1, ["no", "db-with-cache"])
    refused = cli("place", tmp_path / "c.json")
    assert refused.code == 2
    assert "c.json: rules conflict" in refused.err


@pytest.mark.parametrize(
    "command", [["show", "--resources"], ["place"], ["explain"], ["migrate", "1"]]
)
def test_names_cannot_steer_the_terminal(cli, tmp_path, command):
    names = [f"\x1b[2J[bold]日本\n{n}" for n in "ab"]
    cluster = Cluster(map(make_host, names), [make_resource("vm:1", names[0])])
    save_cluster(cluster, tmp_path / "c.json")
    out = cli(command[0], tmp_path / "c.json", *command[1:]).out
    assert "\x1b" not in out
    assert "\\x1b[2J[bold]日本\\n" in out


def test_plugins_lists_every_kind_and_what_is_on(cli):
    found = cli("plugins", "--format", "json").json
    assert {p["name"] for p in found["weighers"] if p["enabled"]} == {"static", "soft_rules"}
    for plugins in found.values():
        assert plugins
        assert [p for p in plugins if not p["summary"] or "unavailable" in p["summary"]] == []


def run_python(code, **options):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, **options)


def test_help_and_import_stay_light():
    heavy = "numpy yaml oslo_config oslo_log rich jinja2 sqlalchemy ortools openstack proxmoxer"
    done = run_python(
        "import sys, logging, placement_sched.cli.main as m; m.build_parser(); "
        f"print(logging.root.handlers, [n for n in {heavy.split()} if n in sys.modules])"
    )
    assert done.stdout == "[] []\n", done.stderr


def test_oslo_log_options_send_warnings_to_a_file(tmp_path):
    (tmp_path / "a.conf").write_text(
        "[DEFAULT]\nlog_file = out.log\n[placement_sched]\nenabled_weighers = dynamic\n"
    )
    arguments = ["place", str(EXAMPLE), "--config-file", "a.conf", "--format", "json"]
    done = run_python(f"from placement_sched.cli.main import main; main({arguments})", cwd=tmp_path)
    assert (len(json.loads(done.stdout)["placements"]), done.stderr) == (1, "")
    assert "WARNING placement_sched.weighers" in (tmp_path / "out.log").read_text()


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("postgresql://u:p@ss/w#d@db/x", "postgresql://u:***@db/x"),
        (
            "postgresql://db/x?user=u&password=a%20b&port=1",
            "postgresql://db/x?user=u&password=***&port=1",
        ),
        ("proxmox://root@pam:secret@pve:8006", "proxmox://root@pam:***@pve:8006"),
        ("proxmox://root@pam!ci=secret@pve", "proxmox://root@pam!ci=***@pve"),
        ("sqlite:///state.db", "sqlite:///state.db"),
    ],
)
def test_urls_are_redacted(url, shown):
    assert redacted(url) == shown


def test_place_takes_a_waiting_resource_as_the_document_describes_it(cli, tmp_path):
    hosts, waiting = (
        [make_host("a"), make_host("b", traits=["GPU"])],
        make_resource("w", requires=["GPU"]),
    )
    save_cluster(Cluster(hosts, [waiting]), tmp_path / "c.json")
    answer = cli("place", tmp_path / "c.json", "--id", "w", "--format", "json").json
    assert answer["placements"] == [{"resource": "w", "host": "b"}]
    assert cli("place", tmp_path / "c.json", "--id", "w", "--cpu", 1).code == 2
