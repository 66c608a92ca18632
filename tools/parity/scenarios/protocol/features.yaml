# Rules that differ between releases, and that no change of one field of a fixture reaches. Those of pods are in pod-features.yaml.

ambiguous addresses:
- 422 CREATE pods/a?dryRun=All:
    spec: {containers: &containers [{name: app, image: app}], hostAliases: [{ip: 010.1.1.1}], dnsConfig: {nameservers: ["::ffff:10.1.1.1", "2001:DB8::1"]}}
  when: StrictIPCIDRValidation
- 201 CREATE pods/b: {spec: {containers: *containers}}
- 422 MERGE pods/b/status?dryRun=All: {status: {podIPs: [{ip: 010.1.1.1}], hostIP: 010.1.1.1, hostIPs: [{ip: 010.1.1.1}]}}
  when: StrictIPCIDRValidation
- 422 CREATE services/a?dryRun=All: {spec: {ports: &ports [{port: 80}], clusterIP: 010.96.0.77}}
  when: StrictIPCIDRValidation
- 422 CREATE services/b?dryRun=All:
    spec: {ports: *ports, type: LoadBalancer, externalIPs: [192.0.02.1], loadBalancerSourceRanges: [192.0.2.1/24, 192.0.02.0/24, "::ffff:192.0.2.0/120", 192.0.2.0/024]}
  when: StrictIPCIDRValidation
- 201 CREATE services/c: {spec: {ports: *ports, type: LoadBalancer, loadBalancerIP: 192.0.02.1}}
- 422 MERGE services/c/status?dryRun=All: {status: {loadBalancer: {ingress: [{ip: 192.0.02.1}]}}}
  when: StrictIPCIDRValidation
- 422 CREATE endpoints/a?dryRun=All: {subsets: [{addresses: [{ip: 010.1.1.1}]}]}
  when: StrictIPCIDRValidation
- 422 CREATE endpointslices/a?dryRun=All: {addressType: IPv4, endpoints: [{addresses: [010.1.1.1]}]}
  when: StrictIPCIDRValidation
- 422 CREATE nodes/a-$ID?dryRun=All: {spec: {podCIDRs: [10.1.1.1/24]}}
  when: StrictIPCIDRValidation
- 422 CREATE networkpolicies/a?dryRun=All: {spec: {ingress: [{from: [{ipBlock: {cidr: 10.0.0.1/8, except: [10.01.0.0/16, 11.0.0.1/16]}}]}]}}

service names and external addresses:
- 201 CREATE services/1st?dryRun=All: {spec: {ports: *ports}}
  when: 1.36+
- 201 CREATE ingresses/a?dryRun=All: {spec: {defaultBackend: {service: {name: 1st, port: {number: 80}}}}}
  when: 1.36+
- 201 CREATE services/a?dryRun=All: {spec: {ports: *ports, externalIPs: [192.0.2.1]}}
- 201 CREATE services/b?dryRun=All: {spec: {ports: *ports, trafficDistribution: PreferClose}}
- 201 CREATE services/c?dryRun=All: {spec: {clusterIP: None, externalIPs: [192.0.2.1], sessionAffinity: ClientIP}}
- 201 CREATE servicecidrs/a-$ID?dryRun=All:
    spec: {cidrs: [192.0.2.0/24]}
    status: {conditions: [&ready {type: Ready, status: "True", reason: Done, message: done, lastTransitionTime: "2024-01-01T00:00:00Z"}]}

suspended jobs:
- 201 CREATE jobs/a: {spec: {suspend: true, template: &once {spec: {restartPolicy: Never, containers: *containers}}}}
- 200 MERGE jobs/a/status: {status: {startTime: "2024-01-01T00:00:00Z", conditions: [{type: Suspended, status: "True"}]}}
- 200 STRATEGIC jobs/a?dryRun=All: &larger {spec: {template: {spec: {containers: [{name: app, resources: {requests: {cpu: "2"}}}]}}}}
  when: MutablePodResourcesForSuspendedJobs
- 200 MERGE jobs/a?dryRun=All: {spec: {template: {spec: {nodeSelector: {disk: fast}}}}}
  when: MutableSchedulingDirectivesForSuspendedJobs
- 422 MERGE jobs/a?dryRun=All: {spec: {template: {spec: {resources: {requests: {cpu: "2"}}}}}}
- 200 MERGE jobs/a: {spec: {suspend: false}}
- 422 STRATEGIC jobs/a?dryRun=All: *larger
- 422 MERGE jobs/a/status?dryRun=All: {status: {startTime: "2024-01-02T00:00:00Z"}}
- 200 MERGE jobs/a/status?dryRun=All: {status: {startTime: "2024-01-02T00:00:00Z", conditions: [{type: Suspended, status: "False"}]}}
  when: 1.35+
- 201 CREATE jobs/b: {spec: {suspend: true, completions: 0, template: *once}}
- 200 MERGE jobs/b/status?dryRun=All:
    status: {completionTime: "2024-01-01T00:00:00Z", conditions: [{type: SuccessCriteriaMet, status: "True"}, {type: Complete, status: "True"}]}
- 201 CREATE jobs/c: {spec: {template: *once, scheduling: {schedulingPolicy: {basic: {}}}}}
- 422 MERGE jobs/c?dryRun=All: {spec: {scheduling: {schedulingPolicy: {basic: null, gang: {}}}}}
  when: WorkloadWithJob 1.37+
- 422 CREATE jobs/d?dryRun=All: {spec: {template: *once, scheduling: {schedulingPolicy: {basic: {}}, disruptionMode: {all: {}}}}}
  when: WorkloadWithJob 1.37+
- 422 CREATE jobs/e?dryRun=All:
    spec:
      template: *once
      scheduling:
        schedulingPolicy: {basic: {}, gang: {}}
        disruptionMode: {all: {}, single: {}}
        resourceClaims: [{name: a, resourceClaimName: a, resourceClaimTemplateName: a}]
  when: WorkloadWithJob 1.37+

statuses:
- 201 CREATE deployments/a: &workload
    spec: {selector: {matchLabels: {app: shop}}, template: {metadata: {labels: {app: shop}}, spec: {containers: *containers}}}
- 422 MERGE deployments/a/status: &negative {status: {terminatingReplicas: -1}}
  when: DeploymentReplicaSetTerminatingReplicas
- 201 CREATE replicasets/a: *workload
- 422 MERGE replicasets/a/status: *negative
  when: DeploymentReplicaSetTerminatingReplicas
- 201 CREATE statefulsets/a: *workload
- 422 MERGE statefulsets/a?dryRun=All: {spec: {updateStrategy: {type: Recreate}}}
- 422 MERGE statefulsets/a?dryRun=All: {spec: {updateStrategy: {type: Recreate, rollingUpdate: null}}}
  when: "!StatefulSetRecreateStrategy"
- 201 CREATE poddisruptionbudgets/a: {spec: {minAvailable: 1}}
- 422 MERGE poddisruptionbudgets/a/status: {status: {conditions: [*ready, *ready, {observedGeneration: -1}]}}
- 201 CREATE autoscaling/v2:horizontalpodautoscalers/a: {spec: {maxReplicas: 3, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: a}}}
- 200 MERGE autoscaling/v2:horizontalpodautoscalers/a/status: {status: {conditions: [{type: AbleToScale, status: "True", observedGeneration: 1}]}}
- 200 GET autoscaling/v1:horizontalpodautoscalers/a
- 422 MERGE autoscaling/v2:horizontalpodautoscalers/a/status?dryRun=All: {status: {conditions: [{type: AbleToScale, status: "True", observedGeneration: -1}]}}
  when: 1.37+
- 201 CREATE persistentvolumeclaims/a: {spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}
- 422 MERGE persistentvolumeclaims/a/status: {status: {healthStatus: {healthConditions: [{status: Bad, reason: "not a word"}, {}, {}]}}}
  when: CSIVolumeHealth 1.37+
- 422 CREATE nodes/a-$ID?dryRun=All: {status: {declaredFeatures: [B, A, A, lower, A/b, A/B/C, A-b]}}
  when: 1.36+
- 422 CREATE runtimeclasses/a-$ID?dryRun=All: {handler: a, scheduling: {tolerations: [{key: level, operator: Gt, value: "5"}]}}

unsafe deletes:
- when: AllowUnsafeMalformedObjectDeletion
- 201 CREATE configmaps/a: {}
- 409 DELETE configmaps/a: {ignoreStoreReadErrorWithClusterBreakingPotential: true}
- 409 DELETE configmaps/a?ignoreStoreReadErrorWithClusterBreakingPotential=true&dryRun=All
- 404 DELETE configmaps/b: {ignoreStoreReadErrorWithClusterBreakingPotential: true}
- 422 DELETE configmaps/a: {ignoreStoreReadErrorWithClusterBreakingPotential: true, gracePeriodSeconds: 0}
- 422 DELETE configmaps/a: {ignoreStoreReadErrorWithClusterBreakingPotential: true, propagationPolicy: Orphan}
- 422 DELETE configmaps/a: {ignoreStoreReadErrorWithClusterBreakingPotential: true, orphanDependents: true}
- 422 DELETE configmaps/a: {ignoreStoreReadErrorWithClusterBreakingPotential: true, preconditions: {uid: a}}
- 422 DELETE configmaps: {ignoreStoreReadErrorWithClusterBreakingPotential: true}
- 201 CREATE roles/a: {rules: [{apiGroups: [""], resources: [configmaps], verbs: [get, delete]}]}
- 201 CREATE rolebindings/a: {roleRef: {kind: Role, name: a}, subjects: [{kind: User, name: ann}]}
- 200 GET configmaps/a:
  user: ann
  poll: true
- 403 DELETE configmaps/a: {ignoreStoreReadErrorWithClusterBreakingPotential: true}
  user: ann

coordinated leader election:
- when: CoordinatedLeaderElection
- 201 CREATE coordination.k8s.io/v1beta1:leasecandidates/new:
    spec: &candidate {leaseName: lead, strategy: OldestEmulationVersion, binaryVersion: 1.10.0, emulationVersion: 1.10.0, renewTime: "2999-01-01T00:00:00.000000Z"}
- 200 GET leases/lead:
  poll: true
- 200 MERGE leases/lead: {spec: {leaseDurationSeconds: 3600}}
- 201 CREATE coordination.k8s.io/v1beta1:leasecandidates/old: {spec: {<<: *candidate, emulationVersion: 1.9.0}}
- 200 GET leases/lead:
  has: {spec.preferredHolder: old}
  poll: true
- 200 MERGE leases/lead: {spec: {leaseDurationSeconds: 1}}
- 200 GET leases/lead:
  has: {spec.holderIdentity: old}
  poll: true

fields that only the older version has:
# The gate stands for a server with all beta APIs.
- when: 1.37+ GenericWorkload
- 201 CREATE certificates.k8s.io/v1beta1:podcertificaterequests/a:
    spec:
      signerName: example.com/signer
      podName: web
      podUID: 00000000-0000-4000-8000-000000000001
      serviceAccountName: default
      serviceAccountUID: u
      nodeName: node-1
      nodeUID: u
      pkixPublicKey: MCowBQYDK2VwAyEAFU3tNrHLq/SzUbkjdIesDt7CtVf4xt33ith+6YmL0D8=
      proofOfPossession: KYqN/5dNNEl8/pprXMI7gYBRujnHPD1JSSTLOdn2Uf+8G3w9ocjTmryTafmKeX4w1GOPdfxkPfFQg/mNI60LCw==
- 422 MERGE certificates.k8s.io/v1:podcertificaterequests/a: {metadata: {labels: {a: b}}}
- 200 MERGE certificates.k8s.io/v1:podcertificaterequests/a/status:
    status: {conditions: [{type: Denied, status: "True", reason: Unknown, message: Who, lastTransitionTime: "2024-01-01T00:00:00Z"}]}
- 200 GET certificates.k8s.io/v1beta1:podcertificaterequests/a
