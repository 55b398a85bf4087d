"""What commands do to people's files, and what they say of files that are not a cluster."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from placement_sched import Scheduler, load_cluster
from placement_sched.exceptions import InvalidInput
from placement_sched.support import file_guard, textfile
from tests.cli.test_commands import EXAMPLE


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(EXAMPLE, "c.yaml")


def test_racing_saves_are_all_kept_or_refused():
    command = [sys.executable, "-m", "placement_sched", "place", "c.yaml", "--save", "c.yaml"]
    racers = {
        name: subprocess.Popen([*command, "--id", name], stdout=subprocess.DEVNULL)
        for name in "xyz"
    }
    codes = {name: racer.wait() for name, racer in racers.items()}
    assert 0 in codes.values() and set(codes.values()) <= {0, 2}
    kept = {resource.id for resource in load_cluster("c.yaml").resources} & codes.keys()
    assert kept == {name for name, code in codes.items() if code == 0}
    assert os.listdir() == ["c.yaml"]


WRITERS = {
    "place": ["place", "c.yaml", "--save", "c.yaml"],
    "through a link": ["place", "c.yaml", "--save", "link.yaml"],
    "migrate": ["migrate", "c.yaml", "wiki", "--save", "./c.yaml"],
    "convert": ["convert", "c.yaml", "c.yaml"],
    "lease": ["lease", "tick", "c.yaml", "--save", "c.yaml"],
}


@pytest.mark.parametrize("arguments", WRITERS.values(), ids=WRITERS)
def test_an_edit_since_the_read_is_not_overwritten(cli, monkeypatch, arguments):
    os.symlink("c.yaml", "link.yaml")
    edited, decode = EXAMPLE.read_text().replace("wiki", "WIKI"), textfile.decode

    def edit_meanwhile(*given):
        Path("c.yaml").write_text(edited)
        return decode(*given)

    monkeypatch.setattr(textfile, "decode", edit_meanwhile)
    done = cli(*arguments)
    assert (done.code, done.out, Path("c.yaml").read_text()) == (2, "", edited)
    assert "has changed since it was read" in done.err
    assert sorted(os.listdir()) == ["c.yaml", "link.yaml"]


def test_a_long_command_keeps_others_out_across_its_own_saves(cli, monkeypatch):
    monkeypatch.setattr(file_guard, "PATIENCE", 0)
    with textfile.guarding_files() as guard, guard.holding(os.path.realpath("c.yaml")):
        for _ in range(2):
            refused = cli(*WRITERS["place"])
            assert (refused.code, "another command is changing it" in refused.err) == (2, True)
            textfile.write_text("c.yaml", textfile.read_text("c.yaml") + "# saved\n")
    assert cli(*WRITERS["place"]).code == 0


def test_a_save_keeps_the_owner_group_and_mode(cli):
    # Only root can give a file away; anyone else checks the mode, and a group of their own.
    owner, group = (4321, 8765) if os.geteuid() == 0 else (os.geteuid(), [-1, *os.getgroups()][-1])
    os.chown("c.yaml", owner, group)
    os.chmod("c.yaml", 0o640)
    before = os.stat("c.yaml")
    assert cli(*WRITERS["place"]).code == 0
    after = os.stat("c.yaml")
    assert (after.st_uid, after.st_gid, after.st_mode) == (owner, before.st_gid, before.st_mode)
    assert after.st_mtime_ns > EXAMPLE.stat().st_mtime_ns


CLOBBERS = {
    "a plan over the cluster": ["repair", "c.yaml", "--output", "c.yaml"],
    "the site file": ["place", "c.yaml", "--site", "site.yaml", "--save", "site.yaml"],
    "the ini": ["convert", "c.yaml", "a.conf", "--config-file", "a.conf"],
    "an ini in a folder": ["convert", "c.yaml", "a.conf", "--config-dir", "."],
    "a file of the cluster's folder": ["place", ".", "--save", "resources.json"],
    "a supposed cluster": ["place", "c.yaml", "--add-host", "node1", "--save", "c.yaml"],
}


@pytest.mark.parametrize("arguments", CLOBBERS.values(), ids=CLOBBERS)
def test_an_output_never_replaces_another_input(cli, monkeypatch, arguments):
    Path("site.yaml").write_text("hosts: [{name: node1, votes: 2}]")
    Path("a.conf").write_text("[placement_sched]\n")
    shutil.copy(EXAMPLE.parent / "proxmox" / "resources.json", ".")
    before = {path: path.read_text() for path in Path().iterdir()}
    monkeypatch.delattr(Scheduler, "__init__")  # it is refused before any work
    done = cli(*arguments)
    assert (done.code, "would overwrite" in done.err) == (2, True)
    assert {path: path.read_text() for path in Path().iterdir()} == before


STRANGERS = {
    "a listing": ("p.json", '{"resource_providers": []}', "a cluster is a JSON or YAML document"),
    "a spreadsheet": ("s.csv", "Host;Cores;RAM\na;8;64\n", "a cluster is a JSON or YAML document"),
    "a comment in a dump": ("d.json", '// ours\n[{"id": "node/a"}]', "line 1, column 1"),
    "a slip in the first key": ("c.yaml", "hots: []\n", "did you mean 'hosts'"),
    "a slip in a document": ("c.yaml", "hosts:\n  - {name: a,  capacty: {}}\n", "line 2"),
    "a slip in its syntax": ("c.yaml", "# a, b\nhosts:\n\t- {name: a, x: b}\n", "line 3"),
}


@pytest.mark.parametrize(("name", "text", "cause"), STRANGERS.values(), ids=STRANGERS)
def test_a_file_that_is_no_cluster_gets_its_place_or_what_is_accepted(cli, name, text, cause):
    Path(name).write_text(text, encoding="utf-8")
    done = cli("show", name)
    assert (done.code, name in done.err, cause in done.err) == (2, True, True), done.err


def test_a_save_that_ctrl_c_cut_short_is_not_taken_for_another_writer(tmp_path, monkeypatch):
    guard, file, draft = file_guard.FileGuard(), tmp_path / "c.yaml", tmp_path / "draft"
    file.write_bytes(b"read")
    guard.note_read(str(file), b"read")

    def save(data):
        draft.write_bytes(data)
        guard.replace(str(file), str(draft), data)

    def rename_and_interrupt(old, new):
        os.rename(old, new)
        raise KeyboardInterrupt

    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(os, "replace", rename_and_interrupt)
        save(b"first")
    save(b"second")
    file.write_bytes(b"first")
    with pytest.raises(InvalidInput, match="has changed"):
        save(b"third")
