"""Files as people save them give the clean files' result, and any other bytes a clean error."""

import json
import re
import shutil

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from placement_sched import Cluster, HostAffinity, HostManager, load_cluster
from placement_sched.exceptions import InvalidInput
from placement_sched.formats.data_file import DataFile
from placement_sched.platforms.proxmox.dump import read_saved
from tests.platforms.proxmox.rows import NODES, guest_row, node_row, storage_row
from tests.services.proxmox import EXAMPLE

JSON_FILES = ("resources.json", "manager_status", "status.json", "network.json")


def on_text(change):
    return lambda name, text: change(text).encode()


def on_cfg(change):
    return lambda name, text: (text if name in JSON_FILES else change(text)).encode()


def on_json(change):
    return lambda name, text: (change(text) if name in JSON_FILES else text).encode()


VARIANTS = {
    "CRLF": on_text(lambda text: text.replace("\n", "\r\n")),
    "byte-order mark": lambda name, text: text.encode("utf-8-sig"),
    "PowerShell": lambda name, text: text.replace("\n", "\r\n").encode("utf-16"),
    "no final newline": on_text(str.rstrip),
    "trailing spaces": on_text(lambda text: text.replace("\n", "  \n")),
    "spaces for tabs": on_cfg(lambda text: text.replace("\t", "    ")),
    "no-break spaces": on_cfg(lambda text: text.replace("\t", "\xa0\xa0")),
    "indentation lost": on_cfg(lambda text: text.replace("\t", "")),
    "all indented": on_cfg(lambda text: re.sub("(?m)^", "  ", text)),
    "empty lines lost": on_cfg(lambda text: text.replace("\n\n", "\n")),
    "capitals": on_text(
        lambda text: re.sub(
            r"\b(running|stopped|online|started|negative|static|qemu|lxc)\b(?!\":)",
            lambda found: found[0].upper(),
            text,
        )
    ),
    "wrapped": on_json(lambda text: f'{{"data": {text}}}'),
    "numbers as strings": on_json(
        lambda text: json.dumps(json.loads(text, parse_int=str, parse_float=str))
    ),
    "numbers as floats": on_json(lambda text: json.dumps(json.loads(text, parse_int=float))),
    "units": on_json(lambda text: text.replace(f'"maxmem":{8 << 30}', '"maxmem":"8 gib"')),
}


@pytest.fixture(scope="module")
def clean():
    return load_cluster(EXAMPLE)


@pytest.mark.parametrize("variant", VARIANTS.values(), ids=VARIANTS)
def test_variants(tmp_path, clean, variant):
    shutil.copytree(EXAMPLE, tmp_path, dirs_exist_ok=True)
    texts = {path: path.read_text() for path in tmp_path.rglob("*") if path.is_file()}
    for path, text in texts.items():
        path.write_bytes(variant(path.name, text))
    assert any(path.read_bytes() != text.encode() for path, text in texts.items())
    assert load_cluster(tmp_path) == clean


def test_names_and_places_of_copies(tmp_path, clean):
    (tmp_path / "ha").mkdir()
    copies = {
        "resources.json": "Resources.JSON",
        "rules.cfg": "ha/rules.cfg",
        "resources.cfg": "resources.cfg.txt",
        "manager_status": "manager_status.json",
        "datacenter.cfg": "datacenter.cfg",
        "corosync.conf": "Corosync.conf.txt",
        "pveversion": "pveversion.txt",
    }
    shutil.copytree(EXAMPLE / "nodes", tmp_path / "nodes")
    for name, copy in copies.items():
        shutil.copy(EXAMPLE / name, tmp_path / copy)
    assert load_cluster(tmp_path) == clean


def test_the_yaml_that_pvesh_prints(folder, tmp_path):
    rows = [*NODES, guest_row("vm:100", "a", name="no", pool=None)]
    (tmp_path / "dump.yaml").write_text("---\n" + yaml.safe_dump(rows))
    assert load_cluster(tmp_path / "dump.yaml") == load_cluster(folder(rows))


def test_names_beyond_ascii(read):
    cluster = read(
        [node_row("nœud"), guest_row("vm:100", "nœud", name="数据库")],
        rules_cfg="node-affinity: règle\n\tresources vm:100\n\tnodes nœud\n\tstrict 1",
    )
    assert cluster.rules == (HostAffinity("règle", ["vm:100"], ["nœud"]),)
    assert cluster.resources[0].labels["name"] == "数据库"


def loads_or_is_refused(load):
    try:
        cluster = load()
    except InvalidInput as error:
        assert re.search(r"\.json|\.cfg|manager_status", str(error))
    else:
        HostManager(cluster)
        assert Cluster.from_dict(cluster.to_dict()) == cluster


WORDS = st.sampled_from(
    [
        *("", " ", "a", "z", "0", "-1", "1e400", "nan", "4G", "x" * 300, "\0", "\ud800", "!", "/"),
        *("migrate", "unknown", "node", "lxc", "plb_pin_", "plb_pin_a", "plb_affinity_", "vm:100"),
    ]
)
JUNK = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | WORDS | st.just(10**400),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner, max_size=2),
    max_leaves=3,
)
ROW_KEYS = [*guest_row("vm:1", "a"), "tags", "lock", "hastate", "name", "storage", "host-arch"]


@given(st.lists(st.tuples(st.integers(0, 5), st.sampled_from(ROW_KEYS), JUNK), max_size=3))
def test_damaged_rows(damage):
    rows = [*NODES, guest_row("vm:100", "a"), guest_row("ct:101", "b"), storage_row("s", "a")]
    for index, key, value in damage:
        rows[index] = rows[index] | {key: value}
    loads_or_is_refused(lambda: read_saved(DataFile("dump.json", "", rows), None))


@given(
    st.dictionaries(st.sampled_from(["node", "state", "target", "cmd", "maintenance_node"]), JUNK),
    JUNK,
)
def test_damaged_status(read, service, node):
    status = {"service_status": {"vm:100": service}, "node_status": {"a": node or "online"}}
    loads_or_is_refused(lambda: read([*NODES, guest_row("vm:100", "a")], manager_status=status))


SOUP = st.lists(
    st.sampled_from(
        [
            *("node-affinity: r", "resource-affinity: s", "group: g", "vm: 100", "ct:", "crs: "),
            *("\n\tresources vm:100", "\n\tnodes a", "\n\tgroup g", "\n\taffinity negative"),
            *("\n", "\n\n", "\t", " ", ":", ",", "#", "=", "-1", "9" * 300, "\0", "\x0c", "é"),
        ]
    )
).map("".join)


@given(st.sampled_from(["rules", "resources", "groups", "datacenter"]), SOUP)
def test_damaged_sections(read, name, text):
    files = {
        "rules_cfg": "",
        "resources_cfg": "vm: 100\n\tgroup g",
        "groups_cfg": "",
        "datacenter_cfg": "",
    }
    loads_or_is_refused(lambda: read(NODES, **files | {f"{name}_cfg": text}))


MEMBERS = st.sets(st.integers(100, 106), min_size=1, max_size=3)
TAGS = st.sets(st.sampled_from(["plb_affinity_x", "plb_affinity_y", "plb_exclude_x", "plb_pin_a"]))


@given(st.lists(st.tuples(st.booleans(), MEMBERS), max_size=6), st.lists(TAGS, max_size=7))
def test_any_mix_of_rules_and_tags_loads(read, ties, tags):
    text = "".join(
        f"resource-affinity: r{n}\n\taffinity {'positive' if joins else 'negative'}\n"
        f"\tresources {','.join(f'vm:{m}' for m in sorted(members))}\n\n"
        for n, (joins, members) in enumerate(ties)
    )
    guests = [guest_row(f"vm:{n}", "a", tags=";".join(sorted(t))) for n, t in enumerate(tags, 100)]
    cluster = read([*NODES, *guests], rules_cfg=text)
    assert len(HostManager(cluster).snapshot().rules) >= len(ties)
