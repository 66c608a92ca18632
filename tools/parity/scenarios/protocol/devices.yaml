the devices of a slice:
- 201 CREATE resource.k8s.io/v1:resourceslices/$ID:
    spec: &slice {driver: gpu.example.com, allNodes: true, pool: {name: $ID, resourceSliceCount: 1}}
- 200 GET resource.k8s.io/v1:resourceslices?fieldSelector=spec.pool.name=$ID:
  when: 1.37+
  mask: [metadata]
- 400 GET resource.k8s.io/v1:resourceslices?fieldSelector=spec.pool.name=$ID:
  when: ..1.36
- 201 CREATE resource.k8s.io/v1:resourceslices/b$ID?dryRun=All: {spec: {<<: *slice, driver: GPU.example.com}}
- 201 CREATE resource.k8s.io/v1:resourceslices/b$ID?dryRun=All:
    spec: {<<: *slice, devices: [{name: a, taints: [{key: hot, effect: NoSchedule}]}]}
- 422 CREATE resource.k8s.io/v1:resourceslices/b$ID:
    spec: {<<: *slice, devices: [{name: a, attributes: {/a: {int: 1}}, capacity: {1a: {value: "1"}}}]}
- 422 CREATE resource.k8s.io/v1:resourceslices/b$ID:
    spec: {<<: *slice, nodeName: a, devices: [{name: a, attributes: {a: {int: 1, bool: true}}}]}
- 422 CREATE resource.k8s.io/v1:resourceslices/b$ID:
    spec: {<<: *slice, devices: [{name: a}], sharedCounters: [{name: a, counters: {A: {value: "1"}}}]}
  when: DRAPartitionableDevices
- 422 CREATE resource.k8s.io/v1:resourceslices/b$ID:
    spec:
      <<: *slice
      devices:
      - name: a
        allowMultipleAllocations: true
        capacity:
          a: {value: "8", requestPolicy: {default: "3", validRange: {min: "2", max: "9", step: "2"}}}
          b: {value: "8", requestPolicy: {default: "3", validValues: ["9", "1"]}}
          c: {value: "8", requestPolicy: {default: "1", validValues: ["1"], validRange: {min: "1"}}}
  when: DRAConsumableCapacity

the requests of a claim:
- 422 CREATE resource.k8s.io/v1:resourceclaims/a:
    spec: {devices: {requests: [{name: a, exactly: {deviceClassName: a}, firstAvailable: [{name: a, deviceClassName: a}]}]}}
- 201 CREATE resource.k8s.io/v1:resourceclaims/a:
    spec:
      devices:
        requests: [{name: a, exactly: {deviceClassName: a, tolerations: [{operator: Exists, effect: NoSchedule}]}}]
        constraints: [{matchAttribute: a/b, distinctAttribute: a/c}]
- 200 APPLY resource.k8s.io/v1:resourceclaims/a/status?fieldManager=driver: {metadata: {labels: {a: b}}, status: {}}

a review that asks two things:
- 422 POST authorization.k8s.io/v1:subjectaccessreviews:
    apiVersion: authorization.k8s.io/v1
    kind: SubjectAccessReview
    spec: {user: ann, resourceAttributes: {verb: get}, nonResourceAttributes: {verb: get}}

selecting certificates by signer:
- 200 GET certificates.k8s.io/v1:clustertrustbundles?fieldSelector=spec.signerName=$ID:
  when: 1.37+ ClusterTrustBundle
- 200 GET certificates.k8s.io/v1:podcertificaterequests?fieldSelector=spec.signerName=a,spec.podName=a,spec.nodeName=a:
  when: 1.37+ PodCertificateRequest
