from datetime import UTC, datetime, timedelta

from placement_sched.storage import StorageScheduler

SECTION = "placement_sched_storage"
EVERY_FILTER = ["zone", "capacity", "capabilities", "driver"]
THIN = {"thin_provisioning_support": True}
ONLY = "h@a#_pool0"


def at(seconds):
    return datetime(2025, 1, 1, tzinfo=UTC) + timedelta(seconds=seconds)


def space(total=100, free=100, **more):
    return {"total_capacity_gb": total, "free_capacity_gb": free, **more}


def pools(**by_name):
    return {"pools": [{"pool_name": name, **pool} for name, pool in by_name.items()]}


def metered(total=100, free=100, **more):
    """A pool with every key that usage records need."""
    needed = {
        "allocated_capacity_gb": 0,
        "provisioned_capacity_gb": 0,
        "thin_provisioning_support": False,
        "thick_provisioning_support": True,
        "max_over_subscription_ratio": 1,
        "reserved_percentage": 0,
    }
    return space(total, free, **(needed | more))


def reported(capabilities, conf=None, **options):
    """A scheduler that has had this report from `h@a`, in `az1`, at second 10."""
    scheduler = StorageScheduler(conf, **{"filters": EVERY_FILTER, **options})
    scheduler.report("h@a", capabilities, timestamp=at(10), zone="az1")
    return scheduler


def passing(scheduler, size=1, **ask):
    return sorted(name for name, _ in scheduler.rank(size, **ask))


def takes_exactly(scheduler, size, **ask):
    """Whether the largest volume that fits anywhere is of this size."""
    return bool(scheduler.rank(size, **ask)) and not scheduler.rank(size + 0.01, **ask)


def names(listing):
    return [pool["name"] for pool in listing]
