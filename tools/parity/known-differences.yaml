# Where Skeg's answers differ from upstream's on purpose: each case, with the places at which it differs.

- why: Upstream stores a Job or a claim before some defaults apply, so its first update changes it.
  cases:
    "objects/batch/v1 Job minimal: no-op update":
    - resourceVersion changed
    "objects/batch/v1 Job rich: no-op update":
    - resourceVersion changed
    "objects/batch/v1 Job suspended: no-op update":
    - resourceVersion changed
    "objects/v1 PersistentVolumeClaim minimal: no-op update":
    - resourceVersion changed
    "objects/v1 PersistentVolumeClaim minimal: apply again":
    - resourceVersion changed
    "objects/v1 PersistentVolumeClaim rich: no-op update":
    - resourceVersion changed
    "objects/v1 PersistentVolumeClaim rich: apply again":
    - resourceVersion changed

- why: Upstream stores a Job or a claim before some defaults apply, so its first update changes it.
  when: 1.37+
  cases:
    "objects/batch/v1 Job gang: no-op update":
    - resourceVersion changed
    "objects/v1 PersistentVolumeClaim health: no-op update":
    - resourceVersion changed
    "objects/v1 PersistentVolumeClaim health: apply again":
    - resourceVersion changed

- why: Skeg cuts a long value short in an error, so that the error stays small.
  when: 1.37+
  cases:
    "validation/v1 Binding minimal: create target.name long":
    - error.message
    "validation/v1 Binding rich: create target.name long":
    - error.message

- why: An empty list is an absent one to Skeg, as it is to upstream in protobuf, so it keeps a pod's claim statuses.
  when: 1.37+
  cases:
    "protocol/pod status: 4 MERGE pods/a/status?dryRun=All":
    - body.status.resourceClaimStatuses

- why: Upstream's count of node ports overflows, and it blames another field.
  cases:
    "validation/v1 Service rich: create spec.ports[0].nodePort huge":
    - outcome

- why: Upstream quotes a character of the Secret's value.
  cases:
    "validation/v1 Secret registry: create stringData..dockerconfigjson empty":
    - error.causes.FieldValueInvalid data[.dockerconfigjson].message
    "validation/v1 Secret registry: create stringData..dockerconfigjson bad":
    - error.causes.FieldValueInvalid data[.dockerconfigjson].message
    "validation/v1 Secret registry: create stringData..dockerconfigjson long":
    - error.causes.FieldValueInvalid data[.dockerconfigjson].message

- why: Upstream echoes the patched object, which may be a Secret, into its answer and the audit log.
  cases:
    "protocol/field validation: 9 MERGE configmaps/a?fieldValidation=Strict":
    - error.causes.FieldValueInvalid patch.value
    "protocol/JSON and merge patches: 11 MERGE configmaps/a":
    - error.causes.FieldValueInvalid patch.value

- why: The field has two faults of one kind. Both servers report both, in the opposite order.
  cases:
    "validation/apiextensions.k8s.io/v1 CustomResourceDefinition rich: create spec.versions[0].schema.openAPIV3Schema.properties.spec.properties.tags.type removed":
    - error.causes.FieldValueRequired spec.versions[0].schema.openAPIV3Schema.properties[spec].properties[tags].type.message
    "validation/apiextensions.k8s.io/v1 CustomResourceDefinition rich: create spec.versions[0].schema.openAPIV3Schema.properties.spec.properties.tags.type empty":
    - error.causes.FieldValueRequired spec.versions[0].schema.openAPIV3Schema.properties[spec].properties[tags].type.message
    "validation/apiextensions.k8s.io/v1 CustomResourceDefinition rich: create spec.versions[1].schema.openAPIV3Schema.type bad":
    - error.causes.FieldValueInvalid spec.versions[1].schema.openAPIV3Schema.type.message
    "validation/apiextensions.k8s.io/v1 CustomResourceDefinition rich: create spec.versions[1].schema.openAPIV3Schema.type long":
    - error.causes.FieldValueInvalid spec.versions[1].schema.openAPIV3Schema.type.message
    "validation/apiextensions.k8s.io/v1 CustomResourceDefinition rich: update spec.versions[0].schema.openAPIV3Schema.properties.spec.properties.tags.type removed":
    - error.causes.FieldValueRequired spec.versions[0].schema.openAPIV3Schema.properties[spec].properties[tags].type.message
    "validation/apiextensions.k8s.io/v1 CustomResourceDefinition rich: update spec.versions[1].schema.openAPIV3Schema.type changed":
    - error.causes.FieldValueInvalid spec.versions[1].schema.openAPIV3Schema.type.message

- why: Skeg shortens a long value in a message.
  cases:
    "validation/v1 Binding rich: create target.kind long":
    - error.message

- why: Upstream passes on the words of Go's libraries, or of its own internals.
  cases:
    "validation/v1 Node rich: create spec.podCIDRs[1] empty":
    - error.causes.InternalError spec.podCIDRs.message
    "validation/v1 Node rich: create spec.podCIDRs[1] bad":
    - error.causes.InternalError spec.podCIDRs.message
    "validation/v1 Node rich: create spec.podCIDRs[1] long":
    - error.causes.InternalError spec.podCIDRs.message
    "protocol/bodies and media types: 6 GET configmaps/a":
    - error.message
    "protocol/bodies and media types: 11 PATCH configmaps/a":
    - error.message
    "protocol/bodies and media types: 13 POST configmaps":
    - error.message
    "protocol/bodies and media types: 14 CREATE configmaps/b":
    - error.message
    "protocol/bodies and media types: 15 CREATE configmaps/b":
    - error.message
    "protocol/pagination: 15 GET configmaps?limit=many":
    - error.message

- why: For v1beta1, upstream names a field by its path in v1, which that version does not have.
  when: 1.37+ DRAWorkloadResourceClaims
  cases:
    "validation/resource.k8s.io/v1beta1 ResourceClaim rich: create spec.devices.requests[0].deviceClassName removed":
    - error.causes.FieldValueNotSupported spec.devices.requests[0].exactly.allocationMode
    - error.causes.FieldValueNotSupported spec.devices.requests[0].allocationMode
    "validation/resource.k8s.io/v1beta1 ResourceClaim rich: create spec.devices.requests[0].deviceClassName empty":
    - error.causes.FieldValueNotSupported spec.devices.requests[0].exactly.allocationMode
    - error.causes.FieldValueNotSupported spec.devices.requests[0].allocationMode
