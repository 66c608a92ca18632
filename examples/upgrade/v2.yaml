# An upgrade of v1.yaml with one slip: its memory request says Gi where Mi was meant.
# The API server accepts it, and the rollout then never finishes.
apiVersion: v1
kind: ConfigMap
metadata:
  name: shop
data:
  database-url: postgres://db/shop
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: shop
spec:
  replicas: 2
  selector:
    matchLabels: {app: shop}
  template:
    metadata:
      labels: {app: shop}
    spec:
      containers:
        - name: shop
          image: shop:2.0
          env:
            - name: DATABASE_URL
              valueFrom:
                configMapKeyRef: {name: shop, key: database-url}
          resources:
            requests: {memory: 768Gi}
