# The key of the Secret in the two files beside this one. It protects nothing else.
apiVersion: apiserver.config.k8s.io/v1
kind: EncryptionConfiguration
resources:
- resources: [secrets]
  providers:
  - aesgcm: {keys: [{name: test, secret: b25seSBmb3IgdGhlIHRlc3RzIG9mIGZvcm1hdCBvbmU=}]}
