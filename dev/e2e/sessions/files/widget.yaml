apiVersion: GROUP/v1
kind: Widget
metadata:
  name: small
spec:
  count: 1
