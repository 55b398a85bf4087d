import contextlib

import sqlalchemy as sa

from placement_sched import Cluster, Host, Resource, load_cluster


def hosts(count=2, cpu=4):
    return Cluster([Host(f"h{n}", {"cpu": cpu}, overcommit={"cpu": 1}) for n in range(count)])


def vm(name, cpu=1, **fields):
    return Resource(name, {"cpu": cpu}, **fields)


def ids(cluster):
    return [resource.id for resource in cluster.resources]


def agreed(manager, url):
    """The cluster, once it is clear that memory and store hold the same."""
    cluster = load_cluster(url)
    assert manager.snapshot() == cluster
    return cluster


@contextlib.contextmanager
def behind_its_back(url):
    """A connection of our own."""
    url = url.replace("postgresql:", "postgresql+psycopg:")
    with sa.create_engine(url, poolclass=sa.NullPool).begin() as connection:
        yield connection


def sql(url, *statements):
    """The last one's rows."""
    with behind_its_back(url) as connection:
        for statement in statements:
            result = connection.execute(sa.text(statement))
        return [tuple(row) for row in result] if result.returns_rows else None
