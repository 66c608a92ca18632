# Rules of pods that differ between releases, and that no change of one field of a fixture reaches.

restart rules:
- 422 CREATE pods/a:
    spec:
      containers: &containers [{name: app, image: app}]
      initContainers:
      - {name: relay, image: relay, restartPolicy: Always, restartPolicyRules: [&rule {action: Restart, exitCodes: &codes {operator: In, values: [42]}}]}
  when: ContainerRestartRules !RestartAllContainersOnContainerExits
- 422 CREATE pods/b?dryRun=All:
    spec: {containers: [{name: app, image: app, restartPolicy: Never, restartPolicyRules: [*rule, *rule, *rule, *rule, *rule, *rule, *rule,
      *rule, *rule, *rule, *rule, *rule, *rule, *rule, *rule, *rule, *rule, *rule, *rule, *rule, *rule]}]}
  when: ContainerRestartRules
- 201 CREATE pods/c:
    spec:
      restartPolicy: Never
      containers:
      - {name: retried, image: app, restartPolicy: Never, restartPolicyRules: [*rule]}
      - {name: kept, image: app, restartPolicy: Always}
      - {name: once, image: app}
- 200 MERGE pods/c/status:
    status:
      containerStatuses:
      - &retried {name: retried, state: &ended {terminated: {exitCode: 42}}}
      - &kept {name: kept, state: *ended}
      - &once {name: once, state: *ended}
- 200 MERGE pods/c/status?dryRun=All: {status: {containerStatuses: [{name: retried, state: &runs {running: {}}}, {name: kept, state: *runs}, *once]}}
  when: ContainerRestartRules
- 422 MERGE pods/c/status?dryRun=All: {status: {containerStatuses: [{name: once, state: *runs}, *retried, *kept]}}
- 422 STRATEGIC pods/c/ephemeralcontainers?dryRun=All:
    spec: {ephemeralContainers: [{name: debug, image: tools, restartPolicy: Bad, restartPolicyRules: [*rule]}]}
  when: ContainerRestartRules
- 201 CREATE pods/d:
    spec:
      restartPolicy: Never
      containers: [{name: once, image: app}, {name: all, image: app, restartPolicy: Never, restartPolicyRules: [{action: RestartAllContainers, exitCodes: *codes}]}]
  when: RestartAllContainersOnContainerExits
- 200 MERGE pods/d/status: {status: {containerStatuses: [*once]}}
  when: RestartAllContainersOnContainerExits
- 200 MERGE pods/d/status: {status: {containerStatuses: [{name: once, state: *runs}]}}
  when: RestartAllContainersOnContainerExits

pod specs:
- 422 CREATE pods/a?dryRun=All:
    spec:
      containers: [{name: app, image: app, env: [{name: A, valueFrom: {fileKeyRef: {volumeName: keys, path: ../a, key: "a=b"}}}]}]
      volumes: [{name: keys, secret: {secretName: keys}}]
  when: EnvFiles
- 422 CREATE pods/b?dryRun=All:
    spec: {containers: *containers, initContainers: [{name: init, image: init, resizePolicy: [{resourceName: cpu, restartPolicy: RestartContainer}]}]}
  when: 1.36+
- 422 CREATE pods/c?dryRun=All:
    spec: {restartPolicy: Never, containers: [{name: app, image: app, resizePolicy: [{resourceName: cpu, restartPolicy: RestartContainer}]}]}
- 422 CREATE pods/d?dryRun=All: {spec: {containers: *containers, tolerations: [{key: level, operator: Lt, value: "05"}]}}
- 422 CREATE pods/e?dryRun=All: {spec: {containers: *containers, hostUsers: false, hostNetwork: true}}
  when: "!UserNamespacesHostNetworkSupport"
- 201 CREATE pods/f?dryRun=All: {spec: {containers: *containers, securityContext: {seLinuxChangePolicy: MountOption}}}
  when: SELinuxMount
- 201 CREATE pods/g?dryRun=All: {spec: {containers: *containers, volumes: [{name: model, image: {reference: model}}]}}
- 422 CREATE pods/h?dryRun=All: {spec: {containers: *containers, hostPID: true, shareProcessNamespace: true}}
- 422 CREATE pods/i?dryRun=All:
    spec: {containers: [{name: app, image: app, securityContext: {allowPrivilegeEscalation: false, capabilities: {add: [CAP_SYS_ADMIN]}}}]}
- 201 CREATE pods/j?dryRun=All: {spec: {containers: [{name: app, image: app, securityContext: {capabilities: {add: [CAP_SYS_ADMIN]}}}]}}
- 201 CREATE pods/k?dryRun=All: {metadata: {annotations: {pod.beta.kubernetes.io/init-containers: "[]"}}, spec: {containers: *containers}}
- 201 CREATE pods/l?dryRun=All: {spec: {resources: {}, containers: [{name: app, image: app, resources: {limits: {cpu: "1", memory: 1Gi}}}]}}
- 422 CREATE pods/m?dryRun=All:
    spec:
      containers: *containers
      volumes:
      - name: identity
        projected:
          sources:
          - clusterTrustBundle: {name: roots, signerName: example.com/signer, path: a}
          - clusterTrustBundle: {name: roots, labelSelector: {}, path: a}
          - podCertificate: {signerName: kubernetes.io/signer, keyType: ED25519, maxExpirationSeconds: 90000, userAnnotations: {role: web}}
  when: ClusterTrustBundleProjection PodCertificateRequest 1.35+
- 422 CREATE pods/n?dryRun=All:
    spec:
      containers: *containers
      schedulingGroup: {podGroupName: workers}
      evictionResponders: [{name: a.k8s.io/b, priority: 5}, {name: example.com/b, priority: 5}, {name: plain, priority: 1000}]
  when: EvictionRequestAPI
- 422 CREATE pods/o?dryRun=All: {spec: {os: {name: windows}, containers: [{name: app, image: app, lifecycle: {stopSignal: SIGHUP}}]}}
  when: ContainerStopSignals
- 201 CREATE pods/p?dryRun=All: {spec: {containers: *containers, volumes: [{name: repository, gitRepo: {repository: shop}}]}}
- 422 CREATE pods/q?dryRun=All: {spec: {containers: *containers, overhead: {cpu: "-1"}, resources: {limits: {cpu: "1"}, requests: {cpu: "2"}}}}
- 422 CREATE pods/r?dryRun=All: {spec: {resources: {limits: {cpu: "1"}}, containers: [{name: app, image: app, resources: {limits: {cpu: "2"}}}]}}

resizing pods and init containers:
- 201 CREATE pods/a:
    spec:
      containers: [{name: app, image: app, resources: &small {requests: {cpu: 100m}}}]
      initContainers: [{name: init, image: init, resources: *small}, {name: relay, image: relay, restartPolicy: Always, resources: *small}]
- 200 STRATEGIC pods/a/resize?dryRun=All: {spec: {initContainers: [{name: init, resources: &large {requests: {cpu: 200m}}}]}}
  when: InPlacePodVerticalScalingInitContainers
- 422 STRATEGIC pods/a/resize?dryRun=All: {spec: {initContainers: [{name: init, resources: &disk {requests: {ephemeral-storage: 1Gi}}}]}}
- 422 STRATEGIC pods/a/resize?dryRun=All: {spec: {initContainers: [{name: relay, resources: *disk}]}}
- 200 STRATEGIC pods/a/resize?dryRun=All: {spec: {resources: {requests: {cpu: "1"}}}}
- 201 CREATE pods/b: {spec: {resources: {requests: {cpu: "1", memory: 1Gi}, limits: {cpu: "4"}}, containers: *containers}}
- 200 MERGE pods/b/resize?dryRun=All: {spec: {resources: {requests: {cpu: "2"}}}}
  when: InPlacePodLevelResourcesVerticalScaling
- 422 MERGE pods/b/resize?dryRun=All: {spec: {resources: {requests: {memory: null}, limits: null}}}
- 422 MERGE pods/b/resize?dryRun=All: {spec: {resources: {limits: {hugepages-2Mi: 2Mi}}}}
- 422 MERGE pods/b/resize?dryRun=All: {spec: {resources: null}}
  when: ..1.36
- 200 MERGE pods/b/resize?dryRun=All: {spec: {resources: null}}
  when: PodLevelResourcesFixDefaulting
- 200 MERGE pods/b?dryRun=All: {spec: {resources: null}}
  when: PodLevelResourcesFixDefaulting
- 201 CREATE pods/c:
    spec: {containers: *containers, volumes: [{name: memory, emptyDir: {medium: Memory, sizeLimit: 1Gi}}, {name: disk, emptyDir: {sizeLimit: 1Gi}}]}
- 200 STRATEGIC pods/c/resize?dryRun=All: {spec: {volumes: [{name: memory, emptyDir: {sizeLimit: 2Gi}}]}}
- 422 STRATEGIC pods/c/resize?dryRun=All: {spec: {volumes: [{name: memory, emptyDir: {sizeLimit: null}}, {name: disk, emptyDir: {sizeLimit: 2Gi}}]}}
  when: InPlacePodVerticalScalingMemoryBackedVolumes

pod status:
- 201 CREATE pods/a:
    spec:
      resourceClaims: [{name: gpu, resourceClaimTemplateName: gpu}]
      containers: [{name: app, image: app, resources: {claims: [{name: gpu}], limits: {example.com/gpu: "1"}}}]
      volumes: [{name: scratch}]
- 200 MERGE pods/a/status:
    status:
      nominatedNodeName: node-1
      resourceClaimStatuses: [{name: gpu, resourceClaimName: made}]
      extendedResourceClaimStatus: {resourceClaimName: extended, requestMappings: [&mapping {containerName: app, resourceName: example.com/gpu, requestName: one}]}
      containerStatuses:
      - name: app
        allocatedResourcesStatus: [{name: "claim:gpu", resources: [{resourceID: a, health: Healthy, message: fine}]}]
        volumeMounts: [{name: model, mountPath: /model, volumeStatus: {image: {imageRef: "model@sha256:1"}}}]
- 200 MERGE pods/a/status?dryRun=All: {status: {resourceClaimStatuses: null, extendedResourceClaimStatus: null}}
- 200 MERGE pods/a/status?dryRun=All: {status: {resourceClaimStatuses: []}}
- 422 MERGE pods/a/status?dryRun=All: {status: {resourceClaimStatuses: [{name: gpu, resourceClaimName: Bad_Name}], observedGeneration: -1}}
- 422 MERGE pods/a/status?dryRun=All:
    status:
      extendedResourceClaimStatus:
        resourceClaimName: ""
        requestMappings: [*mapping, *mapping, {containerName: other, resourceName: cpu, requestName: Bad}, {containerName: app, resourceName: cpu, requestName: two}]
  when: DRAExtendedResource
- 422 MERGE pods/a/status?dryRun=All: {status: {extendedResourceClaimStatus: {resourceClaimName: Bad_Name, requestMappings: []}}}
  when: DRAExtendedResource
- 422 MERGE pods/a/status?dryRun=All:
    status:
      containerStatuses:
      - name: app
        allocatedResourcesStatus:
        - {name: "claim:other", resources: [{resourceID: a, health: Bad, message: ""}, {resourceID: a, health: Healthy}]}
        - {name: example.com/other}
      ephemeralContainerStatuses: [{name: debug, allocatedResourcesStatus: [{name: cpu}]}]
  when: ResourceHealthStatus
- 200 MERGE pods/a/status?dryRun=All: {status: {containerStatuses: [{name: app, allocatedResourcesStatus: [{name: "claim:extended/one"}]}]}}
  when: 1.37+
- 422 MERGE pods/a/status?dryRun=All: {status: {containerStatuses: [{name: app, user: {linux: {uid: 5000000000, gid: 3000000000}}}]}}
- 422 MERGE pods/a/status?dryRun=All: {status: {containerStatuses: [{name: app, volumeMounts: [{name: model, volumeStatus: {image: {}}}]}]}}
  when: ImageVolumeWithDigest
- 422 MERGE pods/a/status?dryRun=All:
    status:
      volumeHealth: [{name: other, healthConditions: [{status: Bad, reason: "not a word"}, {}, {}]}, {name: scratch}, {name: scratch}, {}]
  when: CSIVolumeHealth 1.37+
- 422 MERGE pods/a/status?dryRun=All:
    status:
      nodeAllocatableResourceClaimStatuses:
      - {resourceClaimName: other, containers: [app, app], mapping: [{name: example.com/gpu, quantity: "-1"}, {}], overhead: [{name: cpu}, {name: cpu, perPod: "-1"}]}
      - {resourceClaimName: made, resources: {example.com/gpu: "1", cpu: "-1"}}
      - {}
  when: DRANodeAllocatableResources
- 201 POST pods/a/binding: {apiVersion: v1, kind: Binding, metadata: {name: a, labels: {placed: by-hand}}, target: {name: node-1}}
- 200 GET pods/a
- 422 MERGE pods/a/status?dryRun=All: {status: {nominatedNodeName: node-2}}
  when: ClearingNominatedNodeNameAfterBinding
