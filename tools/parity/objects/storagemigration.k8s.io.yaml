storagemigration.k8s.io/v1alpha1 StorageVersionMigration rich:
  object: {spec: {resource: {group: apps, version: v1, resource: deployments}, continueToken: next}}
  status:
    resourceVersion: "12"
    conditions: [{type: Running, status: "True", reason: Started, message: Under way, lastUpdateTime: "2024-01-01T00:00:00Z"}]
storagemigration.k8s.io/v1beta1 StorageVersionMigration rich: &migration
  object: {spec: {resource: {group: apps, resource: deployments}}}
  status:
    resourceVersion: "12"
    conditions: [{type: Running, status: "True", reason: Started, message: Under way, lastTransitionTime: "2024-01-01T00:00:00Z"}]
storagemigration.k8s.io/v1 StorageVersionMigration rich: {<<: *migration, when: 1.37+ StorageVersionMigrator}
