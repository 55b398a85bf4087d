"""The command driver, with real programs."""

import os
import time

import pytest

from placement_sched import Resource
from placement_sched.drivers import MoveFailed, MoveTimeout, load_driver
from placement_sched.exceptions import InvalidInput, ServiceError

X = Resource("vm:1", {"cpu": 1.5, "memory": "1G"}, host="a")
HOSTILE = ["x; touch hacked", "$(touch hacked)", "`touch hacked`", "a b", "'\"", "x\ntouch hacked"]
HOSTILE += ["../x", "*", "{target}", "A=1"]


@pytest.fixture
def driver(configured, tmp_path, monkeypatch):
    """Build a driver. `./do ARGS` runs `script` in a shell."""
    monkeypatch.chdir(tmp_path)

    def build(script='printf "[%s]" "$@" > log', **options):
        (tmp_path / "do").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "do").chmod(0o755)
        return load_driver("command", configured("placement_sched_apply", **options))

    return build


def test_placeholders(driver, tmp_path):
    command = "./do 'two words' --id={resource} {source} {target} {mode} {state} '{\"a\":1}'"
    driver(move_command=command).move(X, "a", "b", "relocate")
    logged = (tmp_path / "log").read_text()
    assert logged == '[two words][--id=vm:1][a][b][relocate][running][{"a":1}]'


@pytest.mark.parametrize("name", HOSTILE)
def test_a_name_is_one_argument_or_is_refused(driver, tmp_path, name):
    with pytest.raises(InvalidInput, match="not a plain name"):
        driver(move_command="sh -c 'echo {resource}'").move(Resource(name), "a", "b", "migrate")
    driver(move_command="./do {resource:any} {target}").move(Resource(name), "a", "b", "migrate")
    assert (tmp_path / "log").read_text() == f"[{name}][b]"
    assert not (tmp_path / "hacked").exists()


@pytest.mark.parametrize("placeholder", ["{target}", "{target:any}"])
def test_a_name_cannot_be_an_option(driver, placeholder):
    with pytest.raises(InvalidInput, match="pass for an option"):
        driver(move_command=f"./do {placeholder}").move(X, "a", "--all", "migrate")


ENDINGS = {
    "failure": ("echo first >&2; echo no disk >&2; exit 3", None, MoveFailed, "3: no disk$"),
    "secret": ("echo https://u:hunter2@h/ >&2; exit 1", None, MoveFailed, r"u:\*\*\*@h"),
    "connection lost": ("exit 255", None, MoveTimeout, "255"),
    "killed": ("kill -9 $$", None, MoveTimeout, "signal 9"),
    "failed and still there": ("exit 1", "echo a", MoveFailed, "exited with 1"),
    "failed and not found": ("exit 1", "false", MoveTimeout, "exited with 1"),
    "never arrives": ("true", "echo a", MoveTimeout, "not arrived after 1 s"),
}


@pytest.mark.parametrize(("script", "locate", "error", "why"), ENDINGS.values(), ids=ENDINGS)
def test_endings(driver, script, locate, error, why):
    built = driver(script, move_command="./do", locate_command=locate or "", move_timeout=1)
    with pytest.raises(error, match=why):
        built.move(X, "a", "b", "migrate")


@pytest.mark.parametrize("script", ["(sleep 0.3; echo b > where) &", "echo b > where; exit 1"])
def test_with_locate_only_the_arrival_counts(driver, tmp_path, script):
    (tmp_path / "where").write_text("a")
    driver(script, move_command="./do", locate_command="cat where").move(X, "a", "b", "migrate")
    assert (tmp_path / "where").read_text() == "b\n"


def test_a_time_out_ends_the_children_too(driver, tmp_path):
    os.mkfifo(tmp_path / "alive")
    reader = os.open(tmp_path / "alive", os.O_RDONLY | os.O_NONBLOCK)
    built = driver("(echo up; exec sleep 30) > alive & wait", move_command="./do", move_timeout=1)
    with pytest.raises(MoveTimeout, match="timed out after 1 s"):
        built.move(X, "a", "b", "migrate")
    os.set_blocking(reader, True)
    began = time.monotonic()
    with open(reader) as pipe:
        assert pipe.read() == "up\n"  # it ends once the last writer is gone
    assert time.monotonic() - began < 20


def test_create_and_delete(driver, tmp_path):
    built = driver(
        'echo "$@" >> log; echo working; echo 192.0.2.7',
        create_command="./do {resource} {host} {cpu} {memory} {disk}",
        delete_command="./do {resource} {host}",
    )
    assert built.create(X, "b") == "192.0.2.7"
    built.delete(X)
    assert (tmp_path / "log").read_text() == f"vm:1 b 1.5 {1 << 30} 0\nvm:1 a\n"
    with pytest.raises(ServiceError, match="create_command exited with 1"):
        driver(create_command="false").create(X, "b")
    with pytest.raises(InvalidInput, match="delete_command is not set"):
        driver().delete(X)


@pytest.mark.parametrize(
    ("command", "why"),
    [
        ("./do {traget}", "did you mean 'target'"),
        ("./do 'open", "no closing quotation"),
        ("./{resource}", "not a program"),
        ("no-such-program x", "not a program"),
        ("TOKEN=hunter2 ./do", "'TOKEN' is not a program"),
    ],
)
def test_a_bad_command_names_its_line(driver, command, why):
    with pytest.raises(InvalidInput, match=f"test.conf: line 2: .* move_command: .*{why}"):
        driver(move_command=command)
