# Mistakes that no change of one field in `objects/` makes. What matters here is the wording of each refusal.
wording of names:
- 422 CREATE namespaces/a.b?dryRun=All: {}
- 422 CREATE configmaps/a: {metadata: {labels: {a/b/c: d}}}
- 422 CREATE configmaps/a: {metadata: {labels: {/a: d}}}
- 422 CREATE configmaps/a: {metadata: {labels: {Example.com/a: d}}}
- 422 CREATE configmaps/a: {data: {.: a, ..: a, ..a: a, a/b: a}}
- 422 CREATE roles/..: {}
- 422 CREATE roles/a%b: {}
- 422 CREATE configmaps/a:
    metadata:
      ownerReferences:
      - {apiVersion: v1, kind: Pod, name: a, uid: a, controller: true}
      - {apiVersion: v1, kind: Pod, name: b, uid: b, controller: true}
- 422 CREATE configmaps/a: {metadata: {ownerReferences: [{apiVersion: v1, kind: Event, name: a, uid: a}]}}

wording of decoding:
- 400 CREATE secrets/a: {data: {a: YQ=}}
- 400 CREATE secrets/a: {data: {a: "YWJj\nY*=="}}
- 201 CREATE secrets/a: {data: {a: "YWJj\r\nYQ==\n"}}
- 400 CREATE resourcequotas/a: {spec: {hard: {cpu: 1ii}}}
- 400 CREATE resourcequotas/a: {spec: {hard: {cpu: true}}}
- 400 CREATE deployments/a: {spec: {replicas: 3000000000}}
- 400 CREATE deployments/a: {spec: {replicas: 1.5}}
- 400 GET namespaces?fieldSelector=metadata.namespace=a
- 400 GET nodes?fieldSelector=metadata.namespace=a
- 400 GET configmaps?fieldSelector=data=a
- 400 GET configmaps?resourceVersion=x

wording of pods:
- 422 CREATE pods/a:
    spec:
      containers:
      - name: app
        image: app
        ports: [{name: "80", containerPort: 1}, {name: a--b, containerPort: 2}, {name: -a, containerPort: 3}]
        env:
        - {name: a=b}
        - {name: a, value: a, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
        - {name: b, valueFrom: {fieldRef: {fieldPath: metadata.name}, secretKeyRef: {name: a, key: a}}}
        - {name: c, valueFrom: {fieldRef: {apiVersion: v2, fieldPath: metadata.name}}}
        - {name: d, valueFrom: {resourceFieldRef: {resource: limits.memory, divisor: 3}}}
        envFrom: [{configMapRef: {name: a}, secretRef: {name: a}}]
        resources: {requests: {cpu: "2"}, limits: {cpu: "1", hugepages-2Mi: 3Mi}}
        securityContext: {allowPrivilegeEscalation: false, capabilities: {add: [CAP_SYS_ADMIN]}}
- 422 CREATE pods/a:
    metadata:
      annotations:
        kubernetes.io/config.mirror: a
        controller.kubernetes.io/pod-deletion-cost: a
        seccomp.security.alpha.kubernetes.io/pod: a
    spec: {automountServiceAccountToken: false, containers: &containers [{name: app, image: app}]}
- 422 CREATE pods/a:
    spec:
      containers: *containers
      hostPID: true
      shareProcessNamespace: true
      resourceClaims: [{name: a, resourceClaimName: a, resourceClaimTemplateName: a}]
      volumes:
      - {name: a, emptyDir: {sizeLimit: "-1"}}
      - {name: b, emptyDir: {}, hostPath: {path: /a}}
      - {name: c, iscsi: {targetPortal: a, iqn: iqn.a, lun: 0}}
      - {name: d, persistentVolumeClaim: {claimName: a-e}}
      - {name: e, ephemeral: {volumeClaimTemplate: {spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}}}

wording of workloads:
- 422 CREATE deployments/a: &deadline
    spec:
      selector: {matchLabels: {app: a}}
      template: {metadata: {labels: {app: a}}, spec: {activeDeadlineSeconds: 1, containers: *containers}}
- 422 CREATE daemonsets/a: *deadline
- 422 CREATE statefulsets/a: *deadline
- 422 CREATE jobs/a: {spec: {completionMode: Indexed, parallelism: 2, template: &once {spec: {restartPolicy: Never, containers: *containers}}}}
- 422 CREATE jobs/a:
    spec:
      podFailurePolicy: {rules: [{action: Count, onExitCodes: {operator: In, values: [1]}, onPodConditions: [{type: A}]}]}
      template: {spec: {restartPolicy: OnFailure, containers: *containers}}
- 201 CREATE jobs/a: {spec: {template: {<<: *once, metadata: {labels: {app: a}}}}}
- 422 MERGE jobs/a/status: {status: {conditions: [{type: Complete, status: "True"}], active: 1}}
- 422 MERGE jobs/a/status: {status: {ready: 2, active: 1, completedIndexes: "0"}}
- 422 CREATE cronjobs/a: {spec: {schedule: 61 * * * *, jobTemplate: &job {spec: {template: *once}}}}
- 422 CREATE cronjobs/a: {spec: {schedule: "* * 0 * *", jobTemplate: *job}}
- 422 CREATE cronjobs/a: {spec: {schedule: 5-1 * * * *, jobTemplate: *job}}
- 422 CREATE cronjobs/a: {spec: {schedule: "*/0 * * * *", jobTemplate: *job}}
- 422 CREATE cronjobs/a: {spec: {schedule: a * * * *, jobTemplate: *job}}
- 422 CREATE cronjobs/a: {spec: {schedule: 1-2-3 * * * *, jobTemplate: *job}}
- 422 CREATE cronjobs/a: {spec: {schedule: "@often", jobTemplate: *job}}
- 422 CREATE cronjobs/a: {spec: {schedule: "@every x", jobTemplate: *job}}
- 422 CREATE cronjobs/a: {spec: {schedule: TZ=UTC * * * * *, timeZone: Local, jobTemplate: *job}}

wording of networking:
- 422 CREATE services/a?dryRun=All: {spec: {type: NodePort, clusterIP: None, ports: [{port: 80}]}}
- 422 CREATE services/a?dryRun=All: {spec: {ports: [{port: 80}], externalIPs: [0.0.0.0, 127.0.0.1, 169.254.0.1, 224.0.0.1]}}
- 422 CREATE ingresses/a:
    spec:
      defaultBackend: {service: {name: a, port: {name: a, number: 1}}}
      rules:
      - host: a.*.example.com
        http:
          paths:
          - {path: /a//b, pathType: Prefix, backend: &backend {service: {name: a, port: {number: 1}}}}
          - {path: /a/.., pathType: Exact, backend: {<<: *backend, resource: {kind: A, name: a}}}
- 422 CREATE servicecidrs/a?dryRun=All: {spec: {cidrs: [192.0.2.1/24]}}
- 422 CREATE validatingwebhookconfigurations/a?dryRun=All:
    webhooks:
    - {name: a.example, sideEffects: None, admissionReviewVersions: [v1], clientConfig: {url: "https://a.example?b"}}

wording of limits:
- 422 CREATE resourcequotas/a: {spec: {hard: {services: "1"}, scopes: [BestEffort]}}
- 422 CREATE resourcequotas/a: {spec: {hard: {pods: "1"}, scopes: [BestEffort, NotBestEffort]}}
- 422 CREATE resourcequotas/a:
    spec: {hard: {pods: "1"}, scopeSelector: {matchExpressions: [{scopeName: BestEffort, operator: DoesNotExist, values: [a]}]}}
- 422 CREATE limitranges/a:
    spec: {limits: [{type: Container, default: {cpu: "1"}, defaultRequest: {cpu: "2"}, maxLimitRequestRatio: {memory: 500m}}]}
- 422 CREATE nodes/a?dryRun=All: {metadata: {annotations: {scheduler.alpha.kubernetes.io/preferAvoidPods: '{"preferAvoidPods": [{}]}'}}}

wording of pod security:
- 200 MERGE namespaces/$NS: {metadata: {labels: {pod-security.kubernetes.io/enforce: restricted}}}
- 403 CREATE pods/a?dryRun=All: {spec: {containers: [{name: a, image: app}, {name: b, image: app}]}}
  poll: true
- 403 CREATE pods/a: {spec: {containers: *containers, securityContext: {appArmorProfile: {type: Unconfined}}}}
- 403 CREATE pods/a: {spec: {containers: *containers, securityContext: {seLinuxOptions: {type: a, user: a}}}}
- 403 CREATE pods/a: {spec: {containers: [{name: a, image: app, livenessProbe: {tcpSocket: {host: a, port: 1}}}]}}
- 403 CREATE pods/a:
    spec:
      containers: &confined [{name: app, image: app, securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}}]
      volumes: [{name: a, hostPath: {path: /a}}]
- 403 CREATE pods/a: {spec: {containers: *confined, securityContext: {runAsNonRoot: false}}}
- 403 CREATE pods/a: {spec: {containers: *confined, securityContext: {runAsNonRoot: true, runAsUser: 0}}}
- 403 CREATE pods/a: {spec: {containers: *confined, securityContext: {runAsNonRoot: true}}}
- 403 CREATE pods/a: {spec: {containers: *confined, securityContext: {runAsNonRoot: true, seccompProfile: {type: Unconfined}}}}
