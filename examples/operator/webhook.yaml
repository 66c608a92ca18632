# The tests put their own server on loopback in the place of this Service.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: websites
webhooks:
  - name: websites.example.com
    admissionReviewVersions: [v1]
    sideEffects: None
    clientConfig:
      service: {namespace: websites, name: operator, path: /validate-example-com-v1-website}
    rules:
      - {apiGroups: [example.com], apiVersions: [v1], resources: [websites], operations: [CREATE, UPDATE]}
