apiVersion: v1
kind: List
items:
- apiVersion: v1
  kind: ConfigMap
  metadata: {name: first, labels: {set: list}}
  data: {key: value}
- apiVersion: v1
  kind: Secret
  metadata: {name: second, labels: {set: list}}
  stringData: {key: value}
