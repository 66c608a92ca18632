internal.apiserver.k8s.io/v1alpha1 StorageVersion rich:
  object: {metadata: {name: example.com.$ID}, spec: {}}
  status:
    storageVersions: [{apiServerID: one, encodingVersion: example.com/v1, decodableVersions: [example.com/v1, v2], servedVersions: [v2]}]
    commonEncodingVersion: example.com/v1
    conditions: [{type: AllEncodingVersionsEqual, status: "True", reason: Agreed, message: All agree, lastTransitionTime: "2024-01-01T00:00:00Z"}]
