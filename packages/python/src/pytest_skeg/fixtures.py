"""The pytest plugin."""

import os
from collections.abc import Iterator
from pathlib import Path

import pytest

from pytest_skeg.cluster import Cluster


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addini("skeg_flags", "Flags of `skeg run` for the cluster, such as --nodes=1", type="args")


@pytest.fixture(scope="session")
def skeg_base(pytestconfig: pytest.Config) -> Iterator[Cluster]:
    """The cluster from which each test's own is forked. Install here what all tests need."""
    # Under `skeg run`, its flags count, such as --faults.
    if enclosing := os.environ.get("SKEG_TEST_KUBECONFIG"):
        running = Cluster(Path(enclosing)).fork()
    else:
        running = Cluster.start(*pytestconfig.getini("skeg_flags"))
    with running as cluster:
        yield cluster


@pytest.fixture
def skeg(skeg_base: Cluster, monkeypatch: pytest.MonkeyPatch) -> Iterator[Cluster]:
    """A cluster for this test alone, which KUBECONFIG names."""
    with skeg_base.fork() as cluster:
        monkeypatch.setenv("KUBECONFIG", str(cluster.kubeconfig))
        yield cluster
