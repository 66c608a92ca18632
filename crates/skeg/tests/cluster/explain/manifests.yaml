# Each object has a fault. The test knows their lines.
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, namespace: shop}
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      containers:
      - imagePullPolcy: Always
        name: web
        image: web:1
        ports: [{containerPort: 70000}]
---
apiVersion: extensions/v1beta1
kind: Ingress
metadata: {name: old}
---
apiVersion: example.com/v1
kind: Thing
metadata: {name: thing}
---
apiVersion: v1
kind: Secret
metadata: {name: token}
data: {password: hunter2!}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: typed}
data: {port: 80}
---
apiVersion: v1
kind: List
items:
- apiVersion: apps/v1
  kind: Deployment
  metadata: {name: everywhere}
  spec:
    selector: {matchLabels: {app: all}}
    template: {metadata: {labels: {app: all}}, spec: {tolerations: [{operator: Exists}], containers: [{name: a, image: a}]}}
- apiVersion: policy/v1
  kind: PodDisruptionBudget
  metadata: {name: all}
  spec: {minAvailable: 1, selector: {matchLabels: {app: all}}}
