"""Rolling maintenance of guests that HA and their devices hold, from the command line."""

from placement_sched.acting.maintenance import cluster_access


def test_a_node_with_held_guests_is_patched_and_ends_as_it_began(
    proxmox, pve, cli, tmp_path, monkeypatch
):
    monkeypatch.setattr(cluster_access, "_POLL", 0.01)
    pve.add_guest("vm:100", "a", ha=True)
    pve.add_rule("home", "node-affinity", resources="vm:100", nodes="a:2,b:1")
    pve.add_guest("vm:101", "a", config={"hostpci0": "0000:01:00"})
    pve.add_guest("vm:102", "a")
    flags = {"--close": "maintenance-on", "--run": "reboot", "--reopen": "maintenance-off"}
    hooks = [word for flag, action in flags.items() for word in (flag, proxmox.command(action))]
    more = ["--stop-stranded", "--journal", tmp_path / "journal", "--execute"]
    done = cli("maintain", proxmox.url, "a", *hooks, *more)
    assert done.code == 0, done.out + done.err
    assert {(row["node"], row["status"]) for row in pve.guests.values()} == {("a", "running")}
    assert [event for event, sid in pve.history if sid == "vm:101"] == ["stopped", "started"]
    assert "crashed" not in dict(pve.history)
