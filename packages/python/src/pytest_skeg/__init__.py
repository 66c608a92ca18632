"""A Kubernetes cluster for each test. The fixtures are `skeg` and `skeg_base`."""

from pytest_skeg.cluster import Cluster, Fault, SkegError

__all__ = ["Cluster", "Fault", "SkegError"]
