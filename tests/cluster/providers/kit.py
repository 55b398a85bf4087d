from placement_sched import Cluster, Host, HostManager, Resource, Scheduler, load_config
from placement_sched.model import Provider


def exact_conf():
    """Without the default overcommit of cpu."""
    conf = load_config()
    conf.set_override("overcommit", {"cpu": "1"}, "placement_sched")
    return conf


EXACT = exact_conf()


def scheduler_for(cluster, **plugins):
    cluster = Cluster.from_dict(cluster) if isinstance(cluster, dict) else cluster
    return Scheduler(HostManager(cluster, EXACT), **plugins)


def gpu_host(name, gpus=2, **fields):
    return Host(
        name,
        {"cpu": 32},
        providers=[Provider(f"gpu{n}", {"gpu": 1}) for n in range(gpus)],
        **fields,
    )


def job(name, share=1, *, on=None, count=1, **fields):
    """`on` is the host, and then the cards."""
    if on is not None:
        host, *cards = on.split()
        fields |= {"host": host, "assignment": {"card": cards} if cards else {}}
    return Resource(name, needs={"card": {"demand": {"gpu": share}, "count": count}}, **fields)
