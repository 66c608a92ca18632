"""Reads Kubernetes objects, whether they are manifests or come from a cluster."""

from typing import Any

Json = Any

WORKLOADS = ("Deployment", "StatefulSet", "DaemonSet")


def get(value: Json, path: str, default: Json = None) -> Json:
    """The field at a path such as `status.phase`, or the default if it is missing or null."""
    for field in path.split("."):
        value = value.get(field)
        if value is None:
            return default
    return value


def name_of(item: Json) -> str:
    return str(item["metadata"]["name"])


def title(item: Json) -> str:
    return f"{item['kind']} {name_of(item)}"


def condition(item: Json, condition_type: str) -> Json:
    """The condition of this type, which is empty if the object lacks it."""
    for candidate in get(item, "status.conditions", []):
        if candidate["type"] == condition_type:
            return candidate
    return {}


def is_true(item: Json, condition_type: str) -> bool:
    return bool(condition(item, condition_type).get("status") == "True")


def is_terminating(item: Json) -> bool:
    return "deletionTimestamp" in item["metadata"]


def pod_template(workload: Json) -> Json:
    return workload["spec"]["template"]


def pod_spec(workload: Json) -> Json:
    return pod_template(workload)["spec"]


def pod_labels(workload: Json) -> Json:
    return pod_template(workload)["metadata"]["labels"]


def main_container(workload: Json) -> Json:
    return pod_spec(workload)["containers"][0]


def replicas(workload: Json) -> int:
    return int(get(workload, "spec.replicas", 1))


def selects(selector: Json, workload: Json) -> bool:
    """Whether a selector, given as plain labels, matches the workload's pods. An empty one matches none."""
    return bool(selector) and bool(selector.items() <= pod_labels(workload).items())
