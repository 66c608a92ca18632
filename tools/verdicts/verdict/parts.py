"""Adds objects to a stack. Our own charts are made of these, and so are the changes that add something."""

from .objects import Json, name_of, pod_labels
from .stack import HOOK, Stack

IMAGE = "registry.example/shop:1"


def template(app: str) -> Json:
    container = {
        "name": "main",
        "image": IMAGE,
        "ports": [{"name": "http", "containerPort": 8080}],
        "resources": {"requests": {"cpu": "500m", "memory": "256Mi"}},
    }
    return {"metadata": {"labels": {"app": app, "tier": "serving"}}, "spec": {"containers": [container]}}


def add_workload(stack: Stack, kind: str, name: str, **spec: Json) -> Json:
    common = {"selector": {"matchLabels": {"app": name}}, "template": template(name)}
    return stack.add(kind, name, spec=common | spec)


def add_service(stack: Stack, name: str, workload: Json, target_port: int | str, **spec: Json) -> Json:
    common = {"selector": dict(pod_labels(workload)), "ports": [{"name": "http", "port": 80, "targetPort": target_port}]}
    return stack.add("Service", name, spec=common | spec)


def add_budget(stack: Stack, workload: Json, **spec: Json) -> Json:
    selector = {"matchLabels": dict(workload["spec"]["selector"]["matchLabels"])}
    return stack.add("PodDisruptionBudget", f"{name_of(workload)}-budget", spec={"selector": selector} | spec)


def claim_spec() -> Json:
    return {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "2Gi"}}}


def add_job(stack: Stack, name: str) -> Json:
    container = {"name": "main", "image": IMAGE, "resources": {"requests": {"cpu": "100m", "memory": "64Mi"}}}
    pod = {"metadata": {"labels": {"job": name}}, "spec": {"restartPolicy": "Never", "containers": [container]}}
    return stack.add("Job", name, spec={"backoffLimit": 0, "template": pod})


def add_hook(stack: Stack, name: str, events: str) -> Json:
    job = add_job(stack, name)
    job["metadata"]["annotations"] = {HOOK: events}
    return job
