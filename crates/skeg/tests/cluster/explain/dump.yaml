apiVersion: v1
kind: List
items:
- apiVersion: v1
  kind: Node
  metadata: {name: a, uid: a, labels: {role: plain}}
  status: &healthy
    allocatable: {cpu: "4", memory: 8Gi, pods: "110"}
    conditions: [{type: Ready, status: "True"}]
    nodeInfo: {kubeletVersion: v1.24.17}
- {apiVersion: v1, kind: Node, metadata: {name: b, uid: b}, spec: {taints: [{key: gpu, value: "yes", effect: NoSchedule}]},
  status: {<<: *healthy, allocatable: {cpu: "32", memory: 8Gi, pods: "110"}}}
- {apiVersion: v1, kind: Node, metadata: {name: c, uid: c}, status: *healthy}
- apiVersion: apps/v1
  kind: Deployment
  metadata: {name: web, namespace: shop, uid: web, generation: 1}
  spec:
    selector: {matchLabels: {app: web}}
    template: {metadata: {labels: {app: web}}, spec: {containers: &main [{name: main, image: "web:1"}], serviceAccountName: web}}
  status: {observedGeneration: 1, replicas: 1, updatedReplicas: 1}
- apiVersion: v1
  kind: Pod
  metadata: {name: web-abc-1, namespace: shop, uid: web-1, labels: {app: web, pod-template-hash: abc},
    ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: web-abc, uid: web-abc, controller: true}]}
  spec: {nodeName: c, containers: *main}
  status:
    phase: Running
    containerStatuses:
    - {name: main, restartCount: 7, state: {waiting: {reason: CrashLoopBackOff}}, lastState: {terminated: {exitCode: 3}}}
- {apiVersion: v1, kind: Service, metadata: {name: web, namespace: shop}, spec: {selector: {app: web}, ports: [{port: 80}]}}
- apiVersion: apps/v1
  kind: StatefulSet
  metadata: {name: db, namespace: shop, uid: db, generation: 1}
  spec:
    selector: {matchLabels: {app: db}}
    template: {metadata: {labels: {app: db}}, spec: {containers: *main}}
  status: {observedGeneration: 1, replicas: 1, updatedReplicas: 1, availableReplicas: 1, currentRevision: db-xyz, updateRevision: db-xyz}
- apiVersion: v1
  kind: Pod
  metadata: {name: db-0, namespace: shop, uid: db-0, labels: {app: db, controller-revision-hash: db-xyz},
    ownerReferences: [{apiVersion: apps/v1, kind: StatefulSet, name: db, uid: db, controller: true}]}
  spec: {nodeName: a, containers: *main, volumes: [{name: v, persistentVolumeClaim: {claimName: leaving}}]}
  status: &ready {phase: Running, conditions: [{type: Ready, status: "True", lastTransitionTime: "2022-05-03T00:00:00Z"}]}
- apiVersion: policy/v1beta1
  kind: PodDisruptionBudget
  metadata: {name: db, namespace: shop}
  spec: {minAvailable: 1, selector: {matchLabels: {app: db}}}
  status: {expectedPods: 1, currentHealthy: 1, desiredHealthy: 1}
- apiVersion: apps/v1
  kind: DaemonSet
  metadata: {name: agent, namespace: shop, uid: agent, generation: 1}
  spec:
    selector: {matchLabels: {app: agent}}
    template: {metadata: {labels: {app: agent}}, spec: {containers: *main, nodeSelector: {role: plain}}}
  status: {observedGeneration: 1, desiredNumberScheduled: 1, currentNumberScheduled: 1, updatedNumberScheduled: 1, numberAvailable: 1}
- apiVersion: v1
  kind: Pod
  metadata: {name: agent-a, namespace: shop, uid: agent-a, labels: {app: agent, controller-revision-hash: xyz},
    ownerReferences: [{apiVersion: apps/v1, kind: DaemonSet, name: agent, uid: agent, controller: true}]}
  spec: {nodeName: a, containers: *main}
  status: *ready
- apiVersion: v1
  kind: Pod
  metadata: {name: once-1, namespace: shop, ownerReferences: [{apiVersion: batch/v1, kind: Job, name: once, uid: once, controller: true}]}
  spec: {nodeName: c, containers: *main, restartPolicy: Never}
  status: *ready
- apiVersion: batch/v1
  kind: CronJob
  metadata: {name: due, namespace: shop, uid: due, creationTimestamp: "2022-05-03T00:00:00Z"}
  spec: {schedule: "@daily", jobTemplate: {spec: {template: {spec: {containers: *main, restartPolicy: Never}}}}}
- apiVersion: v1
  kind: Pod
  metadata: {name: picky, namespace: shop}
  spec: {nodeSelector: {disk: ssd}, tolerations: [], containers: [{name: main, image: a, resources: {requests: {cpu: "8"}}}]}
  status: {phase: Pending}
- {apiVersion: v1, kind: Pod, metadata: {name: gated, namespace: shop}, spec: {containers: *main, schedulingGates: [{name: example.com/quota}]},
  status: {phase: Pending}}
- apiVersion: v1
  kind: PersistentVolumeClaim
  metadata: {name: data, namespace: shop}
  spec: &claim {accessModes: [ReadWriteOnce], resources: {requests: {storage: 5Gi}}, storageClassName: ""}
  status: {phase: Pending}
- apiVersion: v1
  kind: PersistentVolumeClaim
  metadata: {name: leaving, namespace: shop, deletionTimestamp: "2022-05-03T00:00:00Z", finalizers: [kubernetes.io/pvc-protection]}
  spec: *claim
- apiVersion: v1
  kind: PersistentVolume
  metadata: {name: small}
  spec: {accessModes: [ReadWriteOnce], capacity: {storage: 1Gi}, hostPath: {path: /small}}
  status: {phase: Available}
