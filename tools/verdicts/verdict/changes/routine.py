"""Everyday changes, which are meant to be harmless. An error in their verdict is likely to be false."""

from random import Random

from ..objects import get, main_container, pod_labels, replicas, title
from ..parts import add_service, add_workload
from ..stack import Stack
from .edits import Change, append, maybe_restart, pick, section, set_request


def change_nothing(stack: Stack, random: Random) -> str:
    return "change nothing"


def new_image(stack: Stack, random: Random) -> str:
    workload = pick(random, stack.workloads())
    main_container(workload)["image"] = "registry.example/shop:2"
    return f"give {title(workload)} a new image"


def new_images(stack: Stack, random: Random) -> str:
    for workload in stack.workloads():
        main_container(workload)["image"] = "registry.example/shop:3"
    return "give every workload a new image"


def add_variable(stack: Stack, random: Random) -> str:
    workload = pick(random, stack.workloads())
    append(main_container(workload), "env", {"name": "VERBOSITY", "value": "2"})
    return f"add a variable to {title(workload)}"


def label_everything(stack: Stack, random: Random) -> str:
    for item in stack.manifests:
        section(item["metadata"], "labels")["example.com/team"] = "shop"
    return "label every object"


def label_pods(stack: Stack, random: Random) -> str:
    workload = pick(random, stack.workloads())
    pod_labels(workload)["example.com/team"] = "shop"
    return f"label the pods of {title(workload)}"


def add_replica(stack: Stack, random: Random) -> str:
    workload = pick(random, stack.scalable_workloads())
    workload["spec"]["replicas"] = replicas(workload) + 1
    return f"add a replica to {title(workload)}"


def add_setting(stack: Stack, random: Random) -> str:
    mutable = [item for item in stack.of_kind("ConfigMap") if not get(item, "immutable")]
    config_map = pick(random, mutable)
    section(config_map, "data")["colour"] = "green"
    return f"add a key to {title(config_map)}" + maybe_restart(stack.users_of(config_map), random)


def add_config_map(stack: Stack, random: Random) -> str:
    workload = pick(random, stack.workloads())
    stack.add("ConfigMap", "features", data={"search": "on"})
    append(main_container(workload), "envFrom", {"configMapRef": {"name": "features"}})
    return f"add a ConfigMap, and use it in {title(workload)}"


def add_component(stack: Stack, random: Random) -> str:
    cache = add_workload(stack, "Deployment", "cache", replicas=random.randint(1, 2))
    add_service(stack, "cache", cache, "http")
    return "add a Deployment and its Service"


def modest_request(stack: Stack, random: Random) -> str:
    workload = pick(random, stack.workloads())
    set_request(workload, "memory", "384Mi")
    return f"have {title(workload)} request 384Mi"


CHANGES: list[Change] = [
    change_nothing,
    new_image,
    new_images,
    add_variable,
    label_everything,
    label_pods,
    add_replica,
    add_setting,
    add_config_map,
    add_component,
    modest_request,
]
