apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: &labels
      app: shop
  template:
    metadata:
      labels: *labels
    spec:
      containers:
        - name: shop
          image: shop:{{ .Chart.AppVersion }}
