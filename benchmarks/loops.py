"""Programs with Python's own loops and branches."""

from workloads import Workload


def workloads() -> list[Workload]:
    return []
