# What stands in front of a workload, and an operator's objects. Each name says how the object is.
apiVersion: v1
kind: List
items:
- {apiVersion: v1, kind: Service, metadata: {name: outside}, spec: {type: ExternalName, externalName: localhost}}
- apiVersion: v1
  kind: Service
  metadata: {name: unserved}
  spec: {type: LoadBalancer, loadBalancerClass: example.com/absent, ports: [{name: http, port: 80}]}
- apiVersion: networking.k8s.io/v1
  kind: Ingress
  metadata: {name: sound}
  spec: {defaultBackend: {service: {name: unserved, port: {name: http}}}}
  status: {loadBalancer: {ingress: [{hostname: shop.example.com}]}}
- apiVersion: networking.k8s.io/v1
  kind: Ingress
  metadata: {name: dangling}
  spec:
    defaultBackend: {service: {name: absent, port: {number: 80}}}
    rules: [{http: {paths: [{pathType: Prefix, path: /, backend: {service: {name: unserved, port: {number: 8080}}}}]}}]
- apiVersion: autoscaling/v2
  kind: HorizontalPodAutoscaler
  metadata: {name: blind}
  spec: {maxReplicas: 3, scaleTargetRef: {apiVersion: example.com/v1, kind: Database, name: ready}}
  status: {conditions: [{type: ScalingActive, status: "False", reason: FailedGetResourceMetric, message: missing request for cpu}]}
- apiVersion: autoscaling/v2
  kind: HorizontalPodAutoscaler
  metadata: {name: aimless}
  spec: {maxReplicas: 3, scaleTargetRef: {apiVersion: example.com/v1, kind: Database, name: absent}}
- apiVersion: apiextensions.k8s.io/v1
  kind: CustomResourceDefinition
  metadata: {name: databases.example.com}
  spec:
    group: example.com
    scope: Namespaced
    names: &databases {kind: Database, listKind: DatabaseList, plural: databases, singular: database}
    versions: &any [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]
  status: {acceptedNames: *databases, conditions: &established [{type: NamesAccepted, status: "True"}, {type: Established, status: "True"}]}
- {apiVersion: example.com/v1, kind: Database, metadata: {name: ready, namespace: default}, status: {conditions: [{type: Ready, status: "True"}]}}
- {apiVersion: example.com/v1, kind: Database, metadata: {name: silent, namespace: default}}
- apiVersion: example.com/v1
  kind: Database
  metadata: {name: refused, namespace: default}
  status: {conditions: [{type: Ready, status: "False", reason: LoginRefused, message: the vault said no}]}
- apiVersion: apiextensions.k8s.io/v1
  kind: CustomResourceDefinition
  metadata: {name: httproutes.gateway.networking.k8s.io, annotations: {api-approved.kubernetes.io: unapproved}}
  spec:
    group: gateway.networking.k8s.io
    scope: Namespaced
    names: &routes {kind: HTTPRoute, listKind: HTTPRouteList, plural: httproutes, singular: httproute}
    versions: *any
  status: {acceptedNames: *routes, conditions: *established}
- apiVersion: gateway.networking.k8s.io/v1
  kind: HTTPRoute
  metadata: {name: unwelcome, namespace: default}
  spec: {parentRefs: [{name: front}], rules: [{backendRefs: [{name: outside, port: 80}]}]}
  status: {parents: [{parentRef: {name: front}, conditions: [{type: Accepted, status: "False", reason: NotAllowedByListeners}]}]}
