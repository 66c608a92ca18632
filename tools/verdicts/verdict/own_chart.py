"""Makes a small chart of our own: a web server, and by chance each of the things that charts have around one."""

from random import Random

from .kinds import RBAC
from .objects import Json, main_container, pod_spec, replicas
from .parts import add_budget, add_hook, add_job, add_service, add_workload, claim_spec
from .stack import Stack, manifest

ORIGIN = "own chart"
STRATEGIES = [
    {"type": "RollingUpdate"},
    {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}},
    {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}},
    {"type": "Recreate"},
]


def own_chart(random: Random, namespace: str) -> Stack:
    stack = Stack(ORIGIN, namespace)
    web = add_web_server(stack, random)
    optional_parts = [
        (0.5, add_credentials),
        (0.4, add_account),
        (0.3, add_uploads),
        (0.35, add_database),
        (0.2, add_agent),
        (0.3, add_ingress),
        (0.15, add_autoscaler),
        (0.3, add_web_budget),
        (0.25, add_quota),
        (0.2, add_migration),
        (0.1, add_setup_job),
        (0.05, add_crd),
        (0.05, add_tenant_namespace),
    ]
    for chance, add_part in optional_parts:
        if random.random() < chance:
            add_part(stack, web, random)
    return stack


def mount(workload: Json, name: str, **source: Json) -> None:
    volumes = pod_spec(workload).setdefault("volumes", [])
    volumes.append({"name": name} | source)
    mounts = main_container(workload).setdefault("volumeMounts", [])
    mounts.append({"name": name, "mountPath": f"/{name}"})


def add_web_server(stack: Stack, random: Random) -> Json:
    strategy = random.choice(STRATEGIES)
    web = add_workload(stack, "Deployment", "web", replicas=random.randint(1, 3), strategy=strategy)
    target_ports: list[int | str] = ["http", "http", 8080]
    add_service(stack, "web", web, random.choice(target_ports))
    stack.add("ConfigMap", "settings", data={"mode": "fast"}, immutable=random.random() < 0.1)
    if random.random() < 0.5:
        mount(web, "settings", configMap={"name": "settings", "items": [{"key": "mode", "path": "mode"}]})
    else:
        main_container(web)["envFrom"] = [{"configMapRef": {"name": "settings"}}]
    return web


def add_credentials(stack: Stack, web: Json, random: Random) -> None:
    stack.add("Secret", "credentials", type="Opaque", data={"password": "ZHVtbXk="})
    source = {"name": "credentials", "key": "password", "optional": random.random() < 0.2}
    main_container(web)["env"] = [{"name": "PASSWORD", "valueFrom": {"secretKeyRef": source}}]


def add_account(stack: Stack, web: Json, random: Random) -> None:
    stack.add("ServiceAccount", "web")
    stack.add("Role", "reader", rules=[{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["get"]}])
    role = {"apiGroup": RBAC.split("/")[0], "kind": "Role", "name": "reader"}
    subject = {"kind": "ServiceAccount", "name": "web", "namespace": stack.namespace}
    stack.add("RoleBinding", "reader", roleRef=role, subjects=[subject])
    pod_spec(web)["serviceAccountName"] = "web"


def add_uploads(stack: Stack, web: Json, random: Random) -> None:
    claim = stack.add("PersistentVolumeClaim", "uploads", spec=claim_spec() | {"accessModes": ["ReadWriteMany"]})
    if random.random() < 0.25:
        claim["metadata"]["annotations"] = {"helm.sh/resource-policy": "keep"}
    mount(web, "uploads", persistentVolumeClaim={"claimName": "uploads"})


def add_database(stack: Stack, web: Json, random: Random) -> None:
    retention = random.choice(["Retain", "Delete"])
    database = add_workload(
        stack,
        "StatefulSet",
        "db",
        replicas=random.randint(1, 2),
        serviceName="db",
        volumeClaimTemplates=[{"metadata": {"name": "data"}, "spec": claim_spec()}],
        persistentVolumeClaimRetentionPolicy={"whenDeleted": retention, "whenScaled": retention},
    )
    main_container(database)["volumeMounts"] = [{"name": "data", "mountPath": "/data"}]
    add_service(stack, "db", database, "http", clusterIP="None")


def add_agent(stack: Stack, web: Json, random: Random) -> None:
    agent = add_workload(stack, "DaemonSet", "agent")
    main_container(agent)["ports"][0]["hostPort"] = 9100


def add_ingress(stack: Stack, web: Json, random: Random) -> None:
    port = random.choice([{"name": "http"}, {"number": 80}])
    path = {"path": "/", "pathType": "Prefix", "backend": {"service": {"name": "web", "port": port}}}
    stack.add("Ingress", "web", spec={"rules": [{"host": "shop.example", "http": {"paths": [path]}}]})


def add_autoscaler(stack: Stack, web: Json, random: Random) -> None:
    target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}
    # The bounds are wide and there are no metrics, so it never scales anything.
    stack.add("HorizontalPodAutoscaler", "web", spec={"scaleTargetRef": target, "minReplicas": 1, "maxReplicas": 20})


def add_web_budget(stack: Stack, web: Json, random: Random) -> None:
    if replicas(web) > 1 and random.random() < 0.6:
        add_budget(stack, web, minAvailable=replicas(web) - 1)
    else:
        add_budget(stack, web, maxUnavailable=1)


def add_quota(stack: Stack, web: Json, random: Random) -> None:
    stack.add("ResourceQuota", "team", spec={"hard": {"pods": "12", "requests.cpu": "8", "requests.memory": "16Gi"}})


def add_migration(stack: Stack, web: Json, random: Random) -> None:
    add_hook(stack, "migrate", random.choice(["pre-install,pre-upgrade", "post-install,post-upgrade"]))


def add_setup_job(stack: Stack, web: Json, random: Random) -> None:
    add_job(stack, "setup")


def add_crd(stack: Stack, web: Json, random: Random) -> None:
    group = f"{stack.namespace}.example.com"
    schema = {"type": "object", "properties": {"spec": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}}
    spec = {
        "group": group,
        "scope": "Namespaced",
        "names": {"kind": "Coupon", "plural": "coupons"},
        "versions": [{"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": schema}}],
    }
    stack.add("CustomResourceDefinition", f"coupons.{group}", spec=spec)
    if random.random() < 0.7:
        metadata = {"name": "spring", "namespace": stack.namespace}
        stack.bystanders.append({"apiVersion": f"{group}/v1", "kind": "Coupon", "metadata": metadata, "spec": {"off": 10}})


def add_tenant_namespace(stack: Stack, web: Json, random: Random) -> None:
    tenant = f"{stack.namespace}-tenant"
    stack.add("Namespace", tenant)
    stack.bystanders.append(manifest("ConfigMap", "notes", tenant, data={"text": "Only here."}))
