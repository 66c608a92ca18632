# What the cluster runs today. v2.yaml is the upgrade.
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
          image: shop:1.0
          env:
            - name: DATABASE_URL
              valueFrom:
                configMapKeyRef: {name: shop, key: database-url}
          resources:
            requests: {memory: 512Mi}
