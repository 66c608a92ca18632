from datetime import UTC, datetime, timedelta

import pytest
from kubernetes import client, config

from pytest_skeg import Cluster, SkegError


def core(kubeconfig):
    return client.CoreV1Api(config.new_client_from_config(str(kubeconfig)))


def create(api, name):
    return api.create_namespaced_secret("default", {"metadata": {"name": name}})


def names(api):
    return [secret.metadata.name for secret in api.list_namespaced_secret("default").items]


@pytest.fixture(scope="session")
def skeg_base(skeg_base):
    create(core(skeg_base.test_kubeconfig), "common")
    return skeg_base


@pytest.mark.parametrize("name", ["one", "two"])
def test_each_test_has_its_own_cluster(skeg, name):
    api = core(skeg.kubeconfig)
    create(api, name)
    assert names(api) == ["common", name]


def test_a_reset_undoes_writes(skeg):
    api = core(skeg.kubeconfig)
    skeg.checkpoint("start")
    create(api, "one")
    with skeg.fork("start") as fork:
        assert names(core(fork.kubeconfig)) == ["common"]
    skeg.reset("start")
    assert names(api) == ["common"]
    with pytest.raises(SkegError, match="no checkpoint"):
        skeg.reset("other")


def test_a_write_whose_answer_is_lost_is_made(skeg):
    api = core(skeg.kubeconfig)
    skeg.inject("lost-answer", verb="create", resource="secrets")
    assert skeg.pending_faults() == 1
    with pytest.raises(client.ApiException, match="504"):
        create(api, "one")
    assert names(api) == ["common", "one"]


def test_the_clock_moves(skeg):
    skeg.advance_clock(timedelta(hours=1))
    created = create(core(skeg.kubeconfig), "one").metadata.creation_timestamp
    assert created > datetime.now(UTC) + timedelta(minutes=50)


def test_a_bad_flag_is_an_error():
    with pytest.raises(SkegError, match="did not start"), Cluster.start("--no-such-flag"):
        pass
