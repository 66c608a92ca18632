apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
  labels: {tier: front}
spec:
  replicas: 2
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      containers:
      - name: web
        image: example.com/web:1
        env:
        - {name: KEPT, value: "1"}
        - {name: DROPPED, value: "2"}
      - name: proxy
        image: example.com/proxy:1
      volumes:
      - name: config
        configMap: {name: web, defaultMode: 0640}
