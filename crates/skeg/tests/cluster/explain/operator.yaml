# A webhook whose certificate a Job makes.
apiVersion: apps/v1
kind: Deployment
metadata: {name: hook}
spec:
  selector: {matchLabels: {app: hook}}
  template:
    metadata: {labels: {app: hook}}
    spec:
      containers: [{name: main, image: hook, volumeMounts: [{name: tls, mountPath: /tls}]}]
      volumes: [{name: tls, secret: {secretName: tls}}]
---
apiVersion: batch/v1
kind: Job
metadata: {name: certify}
spec: {template: {spec: {restartPolicy: Never, containers: [{name: main, image: certify}]}}}
---
apiVersion: v1
kind: Service
metadata: {name: hook, resourceVersion: "7"}
spec: {selector: {app: hook}, ports: [{port: 443}], clusterIP: 10.96.0.99}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: hook}
webhooks:
- name: hook.example.com
  clientConfig: {service: {namespace: default, name: hook}}
  rules: [{operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [limitranges]}]
  sideEffects: None
  admissionReviewVersions: [v1]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: certify}
rules: [{apiGroups: [""], resources: [secrets], verbs: [create]}]
