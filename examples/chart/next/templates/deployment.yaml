apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: &labels
      {{ ternary "app.kubernetes.io/name" "app" .Values.recommendedLabels }}: shop
  template:
    metadata:
      labels: *labels
    spec:
      containers:
        - name: shop
          image: shop:{{ .Chart.AppVersion }}
