"""Uses the official Python client in the namespace that is its argument. It prints nothing if all is well."""

import sys

from kubernetes import client, config, dynamic, watch

namespace = sys.argv[1]
config.load_kube_config()
core, apps = client.CoreV1Api(), client.AppsV1Api()


def await_event(list_objects, holds):
    events = watch.Watch().stream(list_objects, namespace, timeout_seconds=60)
    assert any(holds(event["type"], event["object"]) for event in events)


def refusal(call, *arguments):
    try:
        call(*arguments)
    except client.ApiException as error:
        return error.status
    return None


assert client.VersionApi().get_code().minor == "34"
assert [node.metadata.name for node in core.list_node().items] == ["node-1"]

labels = {"app": "web"}
pod = client.V1PodTemplateSpec(
    metadata=client.V1ObjectMeta(labels=labels),
    spec=client.V1PodSpec(containers=[client.V1Container(name="web", image="web:1")]),
)
web = client.V1Deployment(
    metadata=client.V1ObjectMeta(name="web"),
    spec=client.V1DeploymentSpec(selector=client.V1LabelSelector(match_labels=labels), template=pod),
)
created = apps.create_namespaced_deployment(namespace, web)
assert refusal(apps.create_namespaced_deployment, namespace, web) == 409
apps.patch_namespaced_deployment_scale("web", namespace, {"spec": {"replicas": 3}})
await_event(apps.list_namespaced_deployment, lambda _, found: found.status.ready_replicas == 3)
assert refusal(apps.replace_namespaced_deployment, "web", namespace, created) == 409

first = core.list_namespaced_pod(namespace, label_selector="app=web", limit=2)
rest = core.list_namespaced_pod(namespace, label_selector="app=web", _continue=first.metadata._continue)
assert [found.status.phase for found in first.items + rest.items] == ["Running"] * 3

# The client's models refuse an answer that lacks a required field.
assert not client.DiscoveryV1Api().list_namespaced_endpoint_slice("default").items
for api in core, apps, client.CoordinationV1Api(), client.RbacAuthorizationV1Api():
    lists = [getattr(api, name) for name in dir(api) if name.endswith("_for_all_namespaces")]
    assert sum(len(list_objects().items) for list_objects in lists) > 0

maps = dynamic.DynamicClient(client.ApiClient()).resources.get(api_version="v1", kind="ConfigMap")
settings = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "settings"}, "data": {"greeting": "grüß dich"}}
applied = maps.server_side_apply(body=settings, namespace=namespace, field_manager="python")
assert (applied.data.greeting, applied.metadata.managedFields[0].manager) == ("grüß dich", "python")

assert apps.delete_namespaced_deployment("web", namespace).status == "Success"
assert refusal(apps.read_namespaced_deployment, "web", namespace) == 404
