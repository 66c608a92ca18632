"""Changes to what selects pods, and to what selects nodes."""

from random import Random

from ..objects import pod_labels, pod_spec, title
from ..stack import Stack
from .edits import NODES, Change, pick, section


def workload_selector(stack: Stack, random: Random) -> str:
    workload = pick(random, stack.workloads())
    workload["spec"]["selector"]["matchLabels"]["example.com/track"] = "stable"
    pod_labels(workload)["example.com/track"] = "stable"
    return f"add a label to the selector of {title(workload)}"


def service_selector(stack: Stack, random: Random) -> str:
    service = pick(random, stack.services_with_pods())
    workloads = stack.selected_by(service["spec"]["selector"])
    service["spec"]["selector"]["example.com/track"] = "stable"
    if random.random() < 0.6:
        return f"add a label to the selector of {title(service)} alone"
    for workload in workloads:
        pod_labels(workload)["example.com/track"] = "stable"
    return f"add a label to the selector of {title(service)}, and to its pods"


def pod_label(stack: Stack, random: Random) -> str:
    workload = pick(random, stack.workloads())
    key = random.choice(sorted(pod_labels(workload)))
    pod_labels(workload)[key] = "other"
    return f"change the label {key} of the pods of {title(workload)}"


def node_selector(stack: Stack, random: Random) -> str:
    workload = pick(random, stack.workloads())
    key, value = random.choice([("disk", "ssd"), ("kubernetes.io/arch", "arm64"), ("kubernetes.io/hostname", "node-2")])
    section(pod_spec(workload), "nodeSelector")[key] = value
    return f"have {title(workload)} select nodes with {key}={value}"


def anti_affinity(stack: Stack, random: Random) -> str:
    workload = pick(random, stack.scalable_workloads())
    own_pods = {"matchLabels": dict(workload["spec"]["selector"]["matchLabels"])}
    term = {"topologyKey": "kubernetes.io/hostname", "labelSelector": own_pods}
    section(pod_spec(workload), "affinity")["podAntiAffinity"] = {"requiredDuringSchedulingIgnoredDuringExecution": [term]}
    count = random.randint(NODES - 1, NODES + 1)
    workload["spec"]["replicas"] = count
    return f"keep {count} replicas of {title(workload)} on different nodes"


CHANGES: list[Change] = [workload_selector, service_selector, pod_label, node_selector, anti_affinity]
