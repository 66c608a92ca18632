# Two web servers on different nodes, each behind a Service. Each answers with its name and its node.
apiVersion: v1
kind: Pod
metadata: {name: left, labels: {app: left}}
spec:
  nodeSelector: {kubernetes.io/hostname: worker-1}
  containers:
  - name: web
    image: busybox
    command: [sh, -c, 'echo "$HOSTNAME on $NODE" >/tmp/index.html && httpd -f -h /tmp']
    env: [{name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}]
    readinessProbe: {httpGet: {port: 80}, periodSeconds: 2}
---
apiVersion: v1
kind: Service
metadata: {name: left}
spec:
  selector: {app: left}
  ports: [{port: 80}]
---
apiVersion: v1
kind: Pod
metadata: {name: right, labels: {app: right}}
spec:
  nodeSelector: {kubernetes.io/hostname: worker-2}
  containers:
  - name: web
    image: busybox
    command: [sh, -c, 'echo "$HOSTNAME on $NODE" >/tmp/index.html && httpd -f -h /tmp']
    env: [{name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}]
    readinessProbe: {httpGet: {port: 80}, periodSeconds: 2}
---
apiVersion: v1
kind: Service
metadata: {name: right}
spec:
  selector: {app: right}
  ports: [{port: 80}]
