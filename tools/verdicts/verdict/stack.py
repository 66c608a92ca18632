"""A stack is the set of manifests that is deployed together, as a chart or as files."""

from dataclasses import dataclass, field

from .kinds import KINDS
from .objects import WORKLOADS, Json, get, name_of, pod_spec, selects
from .references import references

HOOK = "helm.sh/hook"


@dataclass
class Stack:
    # Where it comes from, for reports.
    origin: str
    namespace: str
    manifests: list[Json] = field(default_factory=list)
    # Objects that someone else creates once the stack is installed, such as those of its CRD.
    bystanders: list[Json] = field(default_factory=list)

    def add(self, kind: str, name: str, **fields: Json) -> Json:
        added = manifest(kind, name, self.namespace, **fields)
        self.manifests.append(added)
        return added

    def of_kind(self, *kinds: str) -> list[Json]:
        return [item for item in self.manifests if item["kind"] in kinds]

    def has(self, kind: str, name: str) -> bool:
        return any(name_of(item) == name for item in self.of_kind(kind))

    def workloads(self) -> list[Json]:
        return self.of_kind(*WORKLOADS)

    def scalable_workloads(self) -> list[Json]:
        return self.of_kind("Deployment", "StatefulSet")

    def hooks(self) -> list[Json]:
        return [job for job in self.of_kind("Job") if HOOK in get(job, "metadata.annotations", {})]

    def selected_by(self, selector: Json) -> list[Json]:
        return [workload for workload in self.workloads() if selects(selector, workload)]

    def services_with_pods(self) -> list[Json]:
        return [service for service in self.of_kind("Service") if self.selected_by(get(service, "spec.selector"))]

    def users_of(self, item: Json) -> list[Json]:
        """The workloads whose pods name this ConfigMap, Secret, claim or service account."""
        users = []
        for workload in self.workloads():
            named = [(reference.kind, reference.name) for reference in references(pod_spec(workload))]
            if (item["kind"], name_of(item)) in named:
                users.append(workload)
        return users

    def in_use(self, *kinds: str) -> list[Json]:
        return [item for item in self.of_kind(*kinds) if self.users_of(item)]

    def in_order(self) -> list[Json]:
        order = list(KINDS)
        return sorted(self.manifests, key=lambda item: order.index(item["kind"]))


def manifest(kind: str, name: str, namespace: str, **fields: Json) -> Json:
    metadata = {"name": name}
    if KINDS[kind].namespaced:
        metadata["namespace"] = namespace
    return {"apiVersion": KINDS[kind].api_version, "kind": kind, "metadata": metadata} | fields
