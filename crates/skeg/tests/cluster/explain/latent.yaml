# Objects that look healthy at first. Each name says what is the matter.
apiVersion: v1
kind: List
items:
- {apiVersion: v1, kind: Node, metadata: {name: a}, status: {conditions: [{type: Ready, status: "True"}]}}
- {apiVersion: v1, kind: Secret, metadata: {name: other}}
- {apiVersion: networking.k8s.io/v1, kind: IngressClass, metadata: {name: other}, spec: {controller: example.com/a}}
- apiVersion: v1
  kind: Pod
  metadata: {name: new-on-lost-node}
  spec: {nodeName: gone, containers: [{name: a, image: a}]}
  status: {phase: Pending}
- apiVersion: v1
  kind: Pod
  metadata: {name: web, labels: {app: web}}
  spec: {nodeName: a, containers: [{name: a, image: a, ports: [{containerPort: 80}]}]}
  status: {phase: Running, podIP: 10.0.0.1, conditions: [{type: Ready, status: "True"}]}
- {apiVersion: v1, kind: Service, metadata: {name: web}, spec: {selector: {app: web}, ports: [{port: 80}]}}
- apiVersion: v1
  kind: PersistentVolumeClaim
  metadata: {name: long-unbound, uid: a, creationTimestamp: "2020-01-01T00:00:00Z"}
  spec: {storageClassName: "", accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
  status: {phase: Pending}
- apiVersion: apiextensions.k8s.io/v1
  kind: CustomResourceDefinition
  metadata: {name: databases.example.com}
  spec:
    group: example.com
    scope: Namespaced
    names: &names {kind: Database, listKind: DatabaseList, plural: databases, singular: database}
    versions:
    - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}
  status: {acceptedNames: *names, conditions: [{type: NamesAccepted, status: "True"}, {type: Established, status: "True"}]}
- apiVersion: example.com/v1
  kind: Database
  metadata: {name: sound, namespace: default, generation: 2}
  status: {observedGeneration: 2, conditions: [{type: Ready, status: "True"}]}
- apiVersion: example.com/v1
  kind: Database
  metadata: {name: unseen-change, namespace: default, generation: 2}
  status: {observedGeneration: 1, conditions: [{type: Ready, status: "True"}]}
- apiVersion: example.com/v1
  kind: Database
  metadata: {name: failed-backup, namespace: default}
  status: {conditions: [{type: Ready, status: "True"}, {type: LastBackupSucceeded, status: "False"}]}
- {apiVersion: example.com/v1, kind: Database, metadata: {name: warned-of, namespace: default, uid: b}}
- apiVersion: v1
  kind: Event
  metadata: {name: a}
  involvedObject: {kind: Database, name: warned-of, namespace: default, uid: b}
  type: Warning
  reason: SlowDisk
  lastTimestamp: "2100-01-01T00:00:00Z"
