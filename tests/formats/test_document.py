"""Values, and the cluster document in JSON and YAML."""

import copy
import dataclasses
import json
import os
import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as st

from placement_sched import Cluster, Host, Resource, load_cluster, save_cluster
from placement_sched.exceptions import InvalidInput
from placement_sched.model import cluster as cluster_module
from placement_sched.support.textfile import MAX_FILE_BYTES
from tests.scheduling.test_state_machine import hosts, resources, rules

YAML = """\
version: 1
hosts:
  - name: nœud
    state: maintenance
    capacity: {cpu: 8, memory: 4GiB}
resources:
  - {id: vm:1, host: nœud, demand: {cpu: 0.5}, ha: false}
"""
EXPECTED = Cluster(
    [Host("nœud", {"cpu": 8, "memory": 1 << 32}, state="maintenance")],
    [Resource("vm:1", {"cpu": 0.5}, host="nœud", ha=False)],
)
JSON = json.dumps(EXPECTED.to_dict(), indent="\t", ensure_ascii=False)


def load(tmp_path, content, name="c.yaml"):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_cluster(tmp_path / name)


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"], ids=["lf", "crlf", "cr"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize(
    ("name", "text"), [("c.yml", YAML), ("c.json", JSON), ("c", JSON)], ids=range(3)
)
def test_encodings(tmp_path, name, text, encoding, newline):
    assert load(tmp_path, text.strip().replace("\n", newline).encode(encoding), name) == EXPECTED


@pytest.mark.parametrize(
    ("old", "new"),
    [
        *(("4GiB", size) for size in ("4G", "4GB", "4Gi", "4 GiB", "4gib", "4096M", "4294967296")),
        ("maintenance", "Maintenance"),
        ("cpu: 8", "CPU: '8.0'"),
        ("false", "No"),
        ("version: 1\n", "---\n"),
        ("    state:", "    usage:\n    traits: ~\n    state:"),
        ("    state: maintenance", "    <<: {state: maintenance, name: other}"),
    ],
)
def test_other_spellings(tmp_path, old, new):
    assert load(tmp_path, YAML.replace(old, new)) == EXPECTED


def test_names_keep_their_source_text(tmp_path):
    text = "hosts: [{name: no, labels: {010: 1.10, on: null}}, {name: 010}, {name: null}]"
    found = load(tmp_path, text).hosts
    assert [host.name for host in found] == ["no", "010", "null"]
    assert found[0].labels == {"010": "1.10", "on": "null"}
    assert load(tmp_path, '{"hosts": [{"name": 1.10}]}', "c.json").hosts[0].name == "1.10"


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))

BAD = {
    "unknown key": (
        "capacity",
        "capcity",
        r"line 5: hosts\[0\].capcity \(host 'nœud'\).*'capacity'",
    ),
    "unknown section": ("resources", "resource", "line 6: resource: .*did you mean 'resources'"),
    "repeated key": ("cpu: 8", "cpu: 8, cpu: 9", "line 5: key 'cpu' is repeated"),
    "repeated name": ("hosts:", "hosts:\n  - name: nœud", "line 4: .*host 'nœud' is repeated"),
    "bare size": ("4GiB", "4096", "line 5: .*memory.*add a unit"),
    "NaN": ("cpu: 8", "cpu: .nan", "line 5: .*is not a number"),
    "negative": ("0.5", "-0.5", "line 7: .*demand.cpu .*negative"),
    "huge": ("4GiB", "1e99G", "line 5: .*over the limit of 8 PiB"),
    "decimal comma": ("4GiB", "'4,5G'", "line 5: .*not a size such as 4GiB"),
    "unit on cores": ("cpu: 8", "cpu: 8G", "line 5: .*counted in cores"),
    "unlisted host": ("host: nœud", "host: noeud", "line 7: .*'noeud' is not listed; did you mean"),
    "state": ("maintenance", "maintainance", "line 4: .*did you mean 'maintenance'"),
    "cramped spec": ("ha: false", "host_labels: {gen: '>=2'}", "line 7: .*write >= 2"),
    "no id": ("id: vm:1, ", "", "line 7: .*'id' is missing"),
    "newer": ("version: 1", "version: 2", "line 1: .*reads version 1, not '2'"),
    "tabs": ("    state", "\tstate", "line 4.*not tabs"),
    "a forbidden trait unquoted": ("ha: false", "requires: [!GPU ]", "line 7: .*quote text"),
    "python tag": ("4GiB", "!!python/name:os.system ''", "line 5: .*not supported"),
    "two documents": ("resources:", "---\nresources:", "line 6: a second document"),
    "rule without members": ("version: 1", "rules: [{name: r, type: affinity}]", "no members"),
    "key of another type": (
        "version: 1",
        "rules: [{name: r, type: affinity, hosts: []}]",
        "unknown key",
    ),
    "empty": (YAML, "\n", "the file is empty"),
    "a drawn table": (YAML, "┌────┬──┐", "not a cluster document"),
    "pasted with its fence": ("version: 1", "```yaml", "line 1.*not valid YAML"),
    "no-break space": ("version: ", "version:\xa0", "line .*not valid YAML"),
    "only comments": (YAML, "# soon", "holds no data"),
    "not a mapping": (YAML, "hello", "not a cluster document"),
    "alias bomb": (YAML, BOMB, "line .*aliases expand past the limit"),
    "alias loop": (YAML, "hosts: &h [*h]", "finished anchor"),
    "deep": (YAML, "hosts: " + "[" * 100_000, "nest"),
    "just too deep": (YAML, "hosts: " + "[" * 66 + "]" * 66, "nested more than 64"),
    "deep JSON": (YAML, "[" * 100_000, "nested more than 64"),
    "repeated in JSON": (YAML, '{"hosts": [],\n"hosts": []}', "line 2: key 'hosts' is repeated"),
    "NaN in JSON": (
        YAML,
        '{"hosts":[{"name":"a",\n"usage":{"cpu":NaN}}]}',
        "line 2: .*not a number",
    ),
}


@pytest.mark.parametrize("case", BAD)
def test_bad_documents(tmp_path, case):
    old, new, message = BAD[case]
    with pytest.raises(InvalidInput, match=f"c.yaml: .*{message}"):
        load(tmp_path, YAML.replace(old, new))


def test_unreadable_files(tmp_path):
    with pytest.raises(InvalidInput, match=r"c\.json: line 3, column 1: not valid JSON"):
        load(tmp_path, '{"hosts": [\n{"name": "a"},\n', "c.json")
    with pytest.raises(InvalidInput, match="not valid JSON"):
        load(tmp_path, '{"hosts": [],\n}', "c.json")
    with pytest.raises(InvalidInput, match="line 3: not valid text; save the file as UTF-8"):
        load(tmp_path, YAML.encode("cp1252"))
    with pytest.raises(InvalidInput, match=r"gone\.yaml: cannot read: No such file"):
        load_cluster(tmp_path / "gone.yaml")


def test_size_limits(tmp_path):
    with open(tmp_path / "sparse.json", "wb") as file:
        file.truncate(MAX_FILE_BYTES + 1)
    with pytest.raises(InvalidInput, match="over the size limit of 4 GiB"):
        load_cluster(tmp_path / "sparse.json")
    with pytest.raises(InvalidInput, match="over the limit of 1,000,000 hosts"):
        Cluster.from_dict({"hosts": [{}] * (cluster_module.MAX_HOSTS + 1)})


texts = st.text(
    st.characters(codec="utf-8", exclude_characters="\0"), max_size=8
) | st.sampled_from(
    ["no", "010", "~", "null", "1e3", "<<", "!x", "=", "2030-01-01", "a: b", " padded "]
)


@pytest.mark.parametrize("name", ["c.json", "c.yaml"])
@given(
    host=hosts(),
    resource=resources(),
    rule=rules(),
    labels=st.dictionaries(texts.filter(str.strip), texts, max_size=3),
    size=st.integers(0, 1 << 53),
    note=texts,
)
def test_what_is_saved_loads_the_same(tmp_path, name, host, resource, rule, labels, size, note):
    resource = dataclasses.replace(
        resource, labels=labels, usage={"memory": f"{size}B"}, pin_reason=note
    )
    cluster = Cluster([host], [resource], [rule], weigher="count")
    save_cluster(cluster, tmp_path / name)
    assert load_cluster(tmp_path / name) == cluster


junk = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | texts,
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(texts | st.just("cpu"), inner, max_size=2)
    ),
)


@given(data=st.data(), value=junk)
def test_any_value_anywhere_loads_or_is_refused(data, value):
    section, kind = data.draw(st.sampled_from(list(cluster_module.KINDS.items())))
    key = data.draw(st.sampled_from([*kind.schema.parsers, "type"]))
    document = EXPECTED.to_dict() | {
        "rules": [{"name": "r", "type": "affinity", "resources": ["x"]}]
    }
    document.setdefault(f"{section}s", [{}])[0][key] = value
    try:
        cluster = Cluster.from_dict(document)
    except InvalidInput as error:
        assert str(error).startswith(tuple(f"{kind}s[" for kind in cluster_module.KINDS))
    else:
        assert Cluster.from_dict(json.loads(json.dumps(cluster.to_dict()))) == cluster


@given(
    text=st.sampled_from([YAML, JSON]),
    edits=st.lists(
        st.tuples(
            st.integers(0, 160),
            st.integers(0, 4),
            st.text("{}[]:,-&*!?|>#\"'\n \t<é\\0", max_size=3),
        ),
        max_size=3,
    ),
)
def test_any_damage_loads_or_is_refused(tmp_path, text, edits):
    for at, length, insert in edits:
        text = text[:at] + insert + text[at + length :]
    try:
        assert isinstance(load(tmp_path, text), Cluster)
    except InvalidInput as error:
        assert "c.yaml: " in str(error)


def test_saving_keeps_links_and_permissions_and_survives_a_failure(tmp_path, monkeypatch):
    real, link = tmp_path / "real.json", tmp_path / "link.json"
    real.touch(0o600)
    link.symlink_to(real)
    save_cluster(EXPECTED, link)
    assert link.is_symlink() and real.stat().st_mode & 0o777 == 0o600

    def full(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(InvalidInput, match="cannot write: No space left"):
        save_cluster(Cluster(), link)
    assert load_cluster(real) == EXPECTED
    assert sorted(tmp_path.iterdir()) == [link, real]


def test_values_are_immutable_hashable_and_copyable():
    resource = Resource("x", {"cpu": 1}, labels={"a": "b"})
    with pytest.raises(dataclasses.FrozenInstanceError):
        resource.host = "a"
    with pytest.raises(TypeError):
        resource.demand["cpu"] = 2
    assert {resource, copy.deepcopy(resource), pickle.loads(pickle.dumps(resource))} == {resource}
    assert dataclasses.asdict(resource)["demand"] == {"cpu": 1}
    with pytest.raises(InvalidInput, match="True is not a number"):
        Resource("x", {"cpu": True})
