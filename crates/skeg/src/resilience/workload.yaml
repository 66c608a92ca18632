# Scenarios, each a list of steps. A step is one request, and `then` is all that the cluster must have afterwards beside
# its own objects. `*` stands for a name that a controller chose. Each scenario ends with nothing.

pods:
- apply: &a {apiVersion: v1, kind: Pod, metadata: {name: a, labels: {app: a}}, spec: &spec {containers: [{name: c, image: i}]}}
  then: [Pod a Running]
- apply: &budget
    apiVersion: policy/v1
    kind: PodDisruptionBudget
    metadata: {name: a}
    spec: {minAvailable: 0, selector: {matchLabels: {app: a}}}
  then: [Pod a Running, PodDisruptionBudget a disruptionsAllowed=1]
- evict: *a
  then: [PodDisruptionBudget a disruptionsAllowed=0]
- delete: *budget

finalizers:
- apply: {apiVersion: v1, kind: Pod, metadata: {name: a, finalizers: [example.com/hold]}, spec: *spec}
  then: [Pod a Running example.com/hold]
- apply: {apiVersion: v1, kind: Pod, metadata: {name: b}, spec: {restartPolicy: Never, containers: [{name: c, image: i}]}}
  then: [Pod a Running example.com/hold, Pod b Succeeded]
- deleteAll: {apiVersion: v1, kind: Pod}
  then: [Pod a Succeeded deleted example.com/hold]
- patch: {apiVersion: v1, kind: Pod, metadata: {name: a, finalizers: null}}

deployment:
- apply: &deployment
    apiVersion: apps/v1
    kind: Deployment
    metadata: {name: web}
    spec: {selector: {matchLabels: {app: web}}, template: &template {metadata: {labels: {app: web}}, spec: *spec}}
  then: [Deployment web readyReplicas=1, ReplicaSet * readyReplicas=1, Pod * Running]
- patch: {apiVersion: apps/v1, kind: Deployment, metadata: {name: web}, spec: {template: {metadata: {labels: {v: "2"}}}}}
  then: [Deployment web readyReplicas=1, ReplicaSet * readyReplicas=1, ReplicaSet *, Pod * Running]
- delete: *deployment
  policy: Foreground

job:
- apply: &job
    apiVersion: batch/v1
    kind: Job
    metadata: {name: once}
    spec: {completions: 2, template: {spec: {restartPolicy: Never, containers: [{name: c, image: i}]}}}
  then: [Job once succeeded=2, Pod * Succeeded, Pod * Succeeded]
- delete: *job
  policy: Orphan
  then: [Pod once- Succeeded, Pod once- Succeeded]
- deleteAll: {apiVersion: v1, kind: Pod}

service:
- apply: *a
  then: [Pod a Running]
- apply: &service
    apiVersion: v1
    kind: Service
    metadata: {name: a}
    spec: {type: NodePort, clusterIP: 10.96.0.9, selector: {app: a}, ports: [{port: 80, nodePort: 30080}]}
  then: [Pod a Running, Service a, IPAddress *, Endpoints a, EndpointSlice * endpoints=1]
- delete: *service
  then: [Pod a Running]
- delete: *a

claims:
- apply: &set
    apiVersion: apps/v1
    kind: StatefulSet
    metadata: {name: db}
    spec:
      selector: {matchLabels: {app: web}}
      template: *template
      persistentVolumeClaimRetentionPolicy: {whenDeleted: Delete}
      volumeClaimTemplates:
      - {metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}
  then:
  - StatefulSet db readyReplicas=1
  - ControllerRevision *
  - Pod * Running
  - PersistentVolumeClaim * Bound
  - PersistentVolume * Bound
- delete: *set

definitions:
- apply: &definition
    apiVersion: apiextensions.k8s.io/v1
    kind: CustomResourceDefinition
    metadata: {name: widgets.example.com}
    spec:
      group: example.com
      scope: Namespaced
      names: {plural: widgets, kind: Widget}
      versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
  then: [CustomResourceDefinition widgets.example.com, APIService v1.example.com]
- apply: {apiVersion: example.com/v1, kind: Widget, metadata: {name: a}}
  then: [CustomResourceDefinition widgets.example.com, APIService v1.example.com, Widget a]
- delete: *definition

namespace:
- apply: &namespace {apiVersion: v1, kind: Namespace, metadata: {name: doomed}}
  then: [Namespace doomed Active, ServiceAccount default, ConfigMap kube-root-ca.crt]
- apply: {apiVersion: v1, kind: Pod, metadata: {name: a, namespace: doomed}, spec: *spec}
  then: [Namespace doomed Active, ServiceAccount default, ConfigMap kube-root-ca.crt, Pod a Running]
- delete: *namespace
