"""Changes to fields that cannot be changed, or only in some ways."""

from random import Random

from ..objects import get, main_container, title
from ..stack import Stack
from .edits import Change, pick


def stateful_set_field(stack: Stack, random: Random) -> str:
    stateful_set = pick(random, stack.of_kind("StatefulSet"))
    field, value = random.choice([("serviceName", "peers"), ("podManagementPolicy", "Parallel"), ("minReadySeconds", 0)])
    stateful_set["spec"][field] = value
    return f"set {field} of {title(stateful_set)} to {value}"


def grow_claim_template(stack: Stack, random: Random) -> str:
    stateful_set = pick(random, [item for item in stack.of_kind("StatefulSet") if get(item, "spec.volumeClaimTemplates")])
    template = stateful_set["spec"]["volumeClaimTemplates"][0]
    template["spec"]["resources"]["requests"]["storage"] = "50Gi"
    return f"grow the claim template of {title(stateful_set)}"


def resize_claim(stack: Stack, random: Random) -> str:
    claim = pick(random, stack.of_kind("PersistentVolumeClaim"))
    size = random.choice(["1Gi", "4Gi"])
    claim["spec"]["resources"]["requests"]["storage"] = size
    return f"resize {title(claim)} to {size}"


def claim_class(stack: Stack, random: Random) -> str:
    claim = pick(random, stack.of_kind("PersistentVolumeClaim"))
    storage_class = random.choice(["standard", "fast"])
    claim["spec"]["storageClassName"] = storage_class
    return f"give {title(claim)} the class {storage_class}"


def cluster_ip(stack: Stack, random: Random) -> str:
    service = pick(random, stack.of_kind("Service"))
    if get(service, "spec.clusterIP") == "None":
        del service["spec"]["clusterIP"]
        return f"ask for a cluster IP for {title(service)}"
    service["spec"]["clusterIP"] = "None"
    return f"make {title(service)} headless"


def job_image(stack: Stack, random: Random) -> str:
    job = pick(random, stack.of_kind("Job"))
    main_container(job)["image"] = "registry.example/shop:2"
    return f"give {title(job)} a new image"


def immutable_config_map(stack: Stack, random: Random) -> str:
    config_map = pick(random, [item for item in stack.of_kind("ConfigMap") if get(item, "immutable")])
    config_map["data"]["mode"] = "safe"
    return f"edit the immutable {title(config_map)}"


def secret_type(stack: Stack, random: Random) -> str:
    secret = pick(random, stack.of_kind("Secret"))
    secret["type"] = "example.com/credentials"
    return f"change the type of {title(secret)}"


def role_reference(stack: Stack, random: Random) -> str:
    binding = pick(random, stack.of_kind("RoleBinding", "ClusterRoleBinding"))
    binding["roleRef"] |= {"kind": "ClusterRole", "name": "view"}
    return f"change the role of {title(binding)}"


CHANGES: list[Change] = [
    stateful_set_field,
    grow_claim_template,
    resize_claim,
    claim_class,
    cluster_ip,
    job_image,
    immutable_config_map,
    secret_type,
    role_reference,
]
