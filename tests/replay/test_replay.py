import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from placement_sched import AntiAffinity, Cluster, Host, HostManager, Resource, Scheduler
from placement_sched.exceptions import InvalidInput
from placement_sched.filters import BaseFilter
from placement_sched.replay import load_workload, replay
from placement_sched.replay import workload as workload_module

ROOT = Path(__file__).parents[2]
CSV = "id,start,end,cpu,memory,label.app\na,0,10,1.5,6G,web\nb,5,,1,6G,\nc,10,20,1,6G,web\n"
DATES = "id,start,end,cpu\na,2026-01-31 08:00,2026-01-31 08:01,1\n"


def loaded(tmp_path, text):
    (tmp_path / "w.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_workload(tmp_path / "w.csv")


def rows(workload):
    return list(zip(workload.ids, workload.starts, workload.ends, workload.resources, strict=True))


def scheduler(hosts="x", rules=(), resources=(), **plugins):
    cluster = Cluster([Host(name, {"cpu": 4, "memory": "8G"}) for name in hosts], resources, rules)
    return Scheduler(HostManager(cluster), **plugins)


SAVED = {
    "Windows": (CSV, CSV.replace("\n", "\r\n").encode("utf-8-sig")),
    "UTF-16 with tabs": (CSV, CSV.replace(",", "\t").encode("utf-16")),
    "semicolons and a decimal comma": (CSV, CSV.replace(",", ";").replace("1.5", "1,5")),
    "a title, and empty rows": (CSV, f"March, all jobs\n\n{CSV},,,,,\n\n"),
    "spaces and capitals": (CSV, CSV.replace("id,start", "ID,Start").replace(",", ", ")),
    "an empty last column": (CSV, CSV.replace("\n", ",\n")),
    "JSON Lines": (
        CSV,
        '{"id": "a", "start": 0, "end": 10, "cpu": 1.5, "memory": "6G", "label.app": "web"}\n\n'
        '{"id": "b", "start": 5, "end": null, "cpu": 1, "memory": 6442450944}\n'
        '{"id": "c", "start": "10", "end": 20, "cpu": 1, "memory": "6G", "label.app": "web"}',
    ),
    "day first, with dots": (DATES, DATES.replace("2026-01-31 0", "31.1.2026 ")),
    "a time zone": (DATES, DATES.replace(" 08:00", "T09:00:00+01:00")),
}


@pytest.mark.parametrize("case", SAVED)
def test_workloads_as_people_save_them(tmp_path, case):
    clean, saved = SAVED[case]
    assert rows(loaded(tmp_path, saved)) == rows(loaded(tmp_path, clean))


BAD = {
    "no header": ("a,0,1\n", "no line names the columns"),
    "no rows": ("id,start,cpu\n", "has no requests"),
    "a repeated id": (f"{CSV}a,1,2,1,1G,\n", "line 5: the id 'a' is on line 2 too"),
    "a repeated column": ("id,start,cpu,CPU\n", "line 1: the column 'cpu' is repeated"),
    "no start": (CSV.replace("b,5", "b,"), "line 3: start is missing"),
    "backwards": (CSV.replace("10,20", "10,9"), "line 4: its end is before its start"),
    "no unit": (CSV.replace("1,6G,\n", "1,6,\n"), "line 3: memory: 6 would be bytes"),
    "thousands or not": ("id;start;cpu\na;0;1,500\n", "line 2: cpu: '1,500' is not a number"),
    "day or month": (DATES.replace("2026-01-31", "01/02/2026"), "line 2: start: '01/02/2026 08"),
    "dates and seconds": (f"{DATES}b,5,6,1\n", "line 3: give every start and end in seconds"),
    "milliseconds": ("id,start,cpu\na,1767225600000,1\n", "line 2: start: .* is not seconds"),
    "text": ("id,start,cpu,owner\na,0,1,ann\n", "line 2: owner: .* named label.KEY"),
    "a row cut short": (f"{CSV}d,1,2,1\n", "line 5: has 4 of the 6 columns"),
    "a long row": (f"{CSV}d,1,2,1,1G,x,y\n", "line 5: has a value in a column that has no name"),
    "totals": (f"{CSV}Total,15,30,3.5,18G,\n", "line 5: this looks like a row of totals"),
    "nothing asked": ("id,start,cpu\na,0,0\n", "line 2: it asks for nothing"),
    "broken JSON": ('{"id": "a", "start": 0, "cpu": 1}\n{"id"\n', "line 2: expected one JSON"),
    "nested JSON": ('{"id": "a", "start": 0, "cpu": [1]}', "line 1: cpu: expected a number"),
    "an unknown class": ("id,start,cpus\na,0,1\n", "line 2: no host has any 'cpus'; did you"),
    "an id of the cluster's": ("id,start,cpu\nold,0,1\n", "line 2: the cluster has 'old'"),
}


@pytest.mark.parametrize("case", BAD)
def test_a_bad_workload_gets_a_located_error(tmp_path, case):
    text, message = BAD[case]
    with pytest.raises(InvalidInput, match=f"w.csv: {message}"):
        replay(scheduler(resources=[Resource("old")]), loaded(tmp_path, text))


def test_the_row_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(workload_module, "MAX_ROWS", 2)
    with pytest.raises(InvalidInput, match="over the limit of 2 rows"):
        loaded(tmp_path, CSV)


def test_what_ends_makes_way_and_the_scheduler_is_left_alone(tmp_path):
    s = scheduler()
    run = replay(s, loaded(tmp_path, CSV))
    assert (run.placed, run.refused, run.refused_by_cause) == (2, 1, {"capacity: memory": 1})
    assert [(size.asked, size.refused) for size in run.refused_by_size] == [(2, 1)]
    assert (run.timeline[0].hosts, run.timeline[-1].hosts, run.mean_hosts) == (1, 0, 1)
    assert (s.manager.resources(), s.manager.session.state.clock.given) == ([], None)


def test_rules_and_a_user_s_plugin_are_causes(tmp_path):
    class NotAtFive(BaseFilter):
        def host_passes(self, host, request):
            return request.now % 60 != 5

    text = "id,start,cpu,label.app\n" + "".join(
        f"r{n},2026-01-31 08:00:0{n},1,web\n" for n in (1, 2, 3)
    )
    s = scheduler("xy", [AntiAffinity("web", match={"app": "web"})], filters=[NotAtFive])
    run = replay(s, loaded(tmp_path, f"{text}late,2026-01-31 08:00:05,1,\n"))
    assert run.refused_by_cause == {"anti_affinity": 1, "NotAtFive": 1}
    assert (run.peak_hosts, run.timeline[0].evenness, run.timeline[-1].evenness) == (2, 0.5, 1)


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 4), st.integers(1, 8)), min_size=1))
def test_one_host_takes_what_a_plain_count_says(tmp_path_factory, requests):
    held, placed = [], 0
    for start, length, size in sorted(requests, key=lambda request: request[0]):
        held = [(s, e, n) for s, e, n in held if e > start or s == start]
        if sum(n for _, _, n in held) + size <= 8:
            held.append((start, start + length, size))
            placed += 1
    lines = [f"r{n},{s},{s + length},{size}G\n" for n, (s, length, size) in enumerate(requests)]
    workload = loaded(tmp_path_factory.getbasetemp(), "".join(["id,start,end,memory\n", *lines]))
    assert replay(scheduler(), workload).placed == placed


def test_the_command_compares_configurations(cli, tmp_path):
    mine = tmp_path / "<b>mine.conf"
    mine.write_text("[placement_sched]\novercommit = memory:4\n")
    given_ = (ROOT / "examples/cluster.yaml", ROOT / "examples/workload.csv")
    tries = ("--try", ROOT / "etc/spread.conf", "--try", mine)
    done = cli("replay", *given_, *tries, "--format", "json", "--output", tmp_path / "a.html")
    spread, roomy = json.loads(done.out)["runs"]
    assert (spread["name"], spread["placed"] + spread["refused"]) == ("spread.conf", 160)
    assert spread["refused"] > roomy["refused"] == 0
    page = (tmp_path / "a.html").read_text()
    assert page.count("<polyline") == 6 and "&lt;b&gt;mine.conf" in page
    assert "would overwrite" in cli("replay", *given_, *tries, "--output", mine).err
