"""The package's own tests: `pip install . && pytest`."""

import pytest
from cooling import CoolestWeigher, CoolFilter

from placement_sched import Cluster, HostManager, Scheduler, load_config
from placement_sched.audit import audit
from placement_sched.exceptions import Refused
from placement_sched.groups import ScalingGroup, load_policy
from placement_sched.planning import repair
from placement_sched.testing import check_plugin, make_host, make_resource, make_scheduler

HOSTS = [
    make_host("hot", labels={"celsius": 75}),
    make_host("mild", labels={"celsius": 40}),
    make_host("broken-sensor", labels={"celsius": "n/a"}),
]


@pytest.mark.parametrize("plugin", [CoolFilter, CoolestWeigher])
def test_the_forms_agree(plugin):
    check_plugin(plugin(), Cluster(HOSTS))


def test_the_coolest_wins_and_the_hot_one_is_told_why():
    scheduler = make_scheduler(HOSTS, filters=["cool"], weighers=["coolest"])
    explanation = scheduler.explain(make_resource("job"))
    assert explanation.host == "mild"
    assert explanation.hosts[-1].reasons == ("is at 75 C, above 70 C",)


def test_the_option(tmp_path):
    ini = tmp_path / "a.conf"
    ini.write_text("[placement_sched]\nenabled_filters = cool\n[cooling]\nmax_celsius = 30\n")
    scheduler = make_scheduler(HOSTS, conf=load_config(ini))
    assert scheduler.place(make_resource("job")).host == "broken-sensor"


def test_check_finds_a_rack_that_draws_too_much_and_repair_mends_it():
    hosts = [make_host(name, labels={"rack": name[0]}) for name in ("a1", "a2", "b1")]
    jobs = [make_resource(f"w{w}", host="a1", labels={"watts": w}) for w in (300, 400, 900)]
    rule = {"name": "cap", "type": "power-cap", "match": {"watts": ">= 1"}, "across": "rack"}
    manager = HostManager(Cluster(hosts, jobs, [rule | {"watts": 1000}]))
    scheduler = Scheduler(manager)
    assert [f.message for f in audit(scheduler)] == ["rack a draws 1600 W, and may draw 1000 W"]

    (move,) = repair(scheduler).moves
    assert (move.resource, move.target) == ("w900", "b1")
    scheduler.move(move.resource, move.target)
    manager.finish_move(move.resource)
    assert audit(scheduler) == []


def test_a_kind_of_rule_can_be_turned_off(tmp_path, caplog):
    ini = tmp_path / "a.conf"
    ini.write_text("[placement_sched]\ndisabled_filters = power_cap\n")
    rule = {"name": "cap", "type": "power-cap", "resources": ["job"], "across": "rack", "watts": 1}
    scheduler = make_scheduler(HOSTS, rules=[rule], conf=load_config(ini))
    scheduler.place(make_resource("job", labels={"watts": 900}))
    assert "the filter 'power_cap' is disabled" in audit(scheduler)[0].message
    assert not caplog.text


def test_the_policy():
    class Driver:
        def create(self, resource, host):
            return "192.0.2.1"

        def delete(self, resource):
            pass

        def move(self, resource, source, target, mode):
            pass

    group = ScalingGroup("web", make_scheduler(HOSTS), demand={"cpu": 1}, driver=Driver())
    group.attach(load_policy({"type": "step_limit", "properties": {"most": 2}}))
    group.scale_out(2)
    with pytest.raises(Refused, match="at most 2 may start at once"):
        group.scale_out(3)
    assert len(group.members) == 2
