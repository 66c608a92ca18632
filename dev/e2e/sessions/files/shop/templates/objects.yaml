apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ .Release.Name }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {app: shop}
  template:
    metadata:
      labels: {app: shop}
    spec:
      serviceAccountName: {{ .Release.Name }}
      containers:
      - {name: shop, image: "example.com/shop:1"}
{{- if .Values.greeting }}
---
apiVersion: v1
kind: List
items:
- apiVersion: v1
  kind: ConfigMap
  metadata:
    name: {{ .Release.Name }}
  data:
    greeting: {{ .Values.greeting }}
    kubernetes: "{{ .Capabilities.KubeVersion.Major }}.{{ .Capabilities.KubeVersion.Minor }}"
{{- end }}
{{- if .Values.widgetGroup }}
---
apiVersion: {{ .Values.widgetGroup }}/v1
kind: Widget
metadata:
  name: {{ .Release.Name }}
spec:
  count: {{ .Values.replicas }}
{{- end }}
