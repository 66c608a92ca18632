lifecycle.k8s.io/v1alpha1 EvictionRequest rich:
  object:
    spec:
      target: &target {pod: {name: web, uid: 00000000-0000-4000-8000-000000000001}}
      requester: example.com/drain
      intent: Eviction
  change: {spec: {intent: Withdrawn}}
  status:
    observedGeneration: 1
    conditions: &failed [{type: Failed, status: "True", reason: Invalid, message: No such pod, lastTransitionTime: "2024-01-01T00:00:00Z"}]
lifecycle.k8s.io/v1alpha1 Eviction rich:
  object: {spec: {target: *target}}
  status:
    observedGeneration: 1
    conditions: *failed
    requesters: [{name: example.com/drain, intent: Eviction}]
    targetResponders: [{name: example.com/mover, priority: 5000, state: Inactive}]
    responders: [{name: example.com/mover, message: Waiting}]
