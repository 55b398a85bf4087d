"""The real command in a process of its own, asked over a real RabbitMQ as the conductor asks."""

import signal
import sys
from pathlib import Path

import pytest

from tests.openstack.nova.cloud import CONF, RELEASE
from tests.openstack.nova.pair import add_hosts, hosts_in
from tests.openstack.nova.rabbitmq import broker, running, wait_until

# isort: split
import oslo_messaging
from nova import exception, objects, rpc
from nova.scheduler.rpcapi import SchedulerAPI

COMMAND = Path(sys.executable).with_name("placement-sched-nova")
STARTED = "Join ServiceGroup membership"


@pytest.fixture(scope="module")
def transport_url(tmp_path_factory):
    with broker(tmp_path_factory.mktemp("rabbitmq")) as url:
        yield url


@pytest.mark.parametrize("backend", ["threading", "eventlet"][RELEASE < 34 :])
def test_the_command_answers_over_rpc(cloud, transport_url, tmp_path, monkeypatch, backend):
    add_hosts(cloud, 3)
    cloud.add_host("far", cell=1, memory=524288)
    more, log = tmp_path / "nova-scheduler.conf", tmp_path / "scheduler.log"
    more.write_text(
        f"[DEFAULT]\ntransport_url = {transport_url}\nconcurrency_backend = {backend}\n"
        "debug = true\nuse_stderr = true\n[scheduler]\nworkers = 1\n"
        "[placement_sched_nova]\nrefresh_interval = 30\n"
    )
    transport = oslo_messaging.get_rpc_transport(CONF, transport_url, rpc.get_allowed_exmods())
    monkeypatch.setattr(rpc, "TRANSPORT", transport)
    client = SchedulerAPI()

    def select(**asked):
        spec = cloud.spec(**asked)
        return client.select_destinations(cloud.context, spec, [spec.instance_uuid], True, True)

    command = [COMMAND, "--config-file", cloud.conf_file, "--config-file", more]
    if backend == "threading" or RELEASE < 34:  # it finds the files that nova-scheduler would
        command = [COMMAND]
        (tmp_path / "nova.conf").symlink_to(cloud.conf_file)
    with running(command, log, HOME=str(tmp_path), OS_NOVA_DISABLE_EVENTLET_PATCHING="") as service:
        wait_until(lambda: STARTED in log.read_text(), service, log)
        assert "refresh_interval is not read inside Nova" in log.read_text()
        assert objects.Service.get_by_host_and_binary(cloud.context, "scheduler", "nova-scheduler")
        assert hosts_in(select()) == ["far"]
        with pytest.raises(exception.NoValidHost):
            select(memory=1 << 20)
        assert "needs 1,048,576 MEMORY_MB" in log.read_text()

        client.update_aggregates(cloud.context, [cloud.add_aggregate(["h2"], tier="gold")])
        wait_until(lambda: _is_placed(select, extra={"tier": "gold"}), service, log)

        if backend == "threading":  # there, Nova answers SIGHUP by starting its worker anew
            service.send_signal(signal.SIGHUP)
            wait_until(lambda: log.read_text().count(STARTED) > 1, service, log)
            assert hosts_in(select()) == ["far"]
    transport.cleanup()
    assert service.returncode == 0
    assert RELEASE < 34 or "graceful shutdown finished" in log.read_text()
    assert "Traceback" not in log.read_text()


def _is_placed(select, **asked):
    try:
        return hosts_in(select(**asked)) == ["h2"]
    except exception.NoValidHost:
        return False
