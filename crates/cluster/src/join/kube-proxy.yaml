# kube-proxy, which leads the addresses of Services to their pods on each node.
apiVersion: v1
kind: ServiceAccount
metadata: {name: kube-proxy, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: "skeg:kube-proxy"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:node-proxier"}
subjects: [{kind: ServiceAccount, name: kube-proxy, namespace: kube-system}]
---
apiVersion: v1
kind: ConfigMap
metadata: {name: kube-proxy, namespace: kube-system}
data:
  config.conf: |
    apiVersion: kubeproxy.config.k8s.io/v1alpha1
    kind: KubeProxyConfiguration
    clientConnection: {kubeconfig: /var/lib/kube-proxy/kubeconfig.conf}
    mode: iptables
    detectLocalMode: NodeCIDR
  # The Service "kubernetes" works only once kube-proxy runs, so it dials the API server itself.
  kubeconfig.conf: |
    apiVersion: v1
    kind: Config
    current-context: default
    contexts: [{name: default, context: {cluster: default, user: default}}]
    clusters:
    - name: default
      cluster:
        server: $SERVER
        certificate-authority: /var/run/secrets/kubernetes.io/serviceaccount/ca.crt
    users: [{name: default, user: {tokenFile: /var/run/secrets/kubernetes.io/serviceaccount/token}}]
---
# kubeadm join reads that configuration, and warns if it may not.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: kube-proxy, namespace: kube-system}
rules: [{apiGroups: [""], resources: [configmaps], resourceNames: [kube-proxy], verbs: [get]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: kube-proxy, namespace: kube-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: kube-proxy}
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:bootstrappers:kubeadm:default-node-token"}]
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: kube-proxy, namespace: kube-system, labels: {k8s-app: kube-proxy}}
spec:
  selector: {matchLabels: {k8s-app: kube-proxy}}
  template:
    metadata: {labels: {k8s-app: kube-proxy}}
    spec:
      serviceAccountName: kube-proxy
      priorityClassName: system-node-critical
      hostNetwork: true
      nodeSelector: {kubernetes.io/os: linux}
      tolerations: [{operator: Exists}]
      containers:
      - name: kube-proxy
        image: $PROXY_IMAGE
        command: [kube-proxy, --config=/var/lib/kube-proxy/config.conf, --hostname-override=$(NODE)]
        env: [{name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}]
        securityContext: {privileged: true}
        volumeMounts:
        - {name: config, mountPath: /var/lib/kube-proxy}
        - {name: iptables-lock, mountPath: /run/xtables.lock}
        - {name: modules, mountPath: /lib/modules, readOnly: true}
      volumes:
      - {name: config, configMap: {name: kube-proxy}}
      - {name: iptables-lock, hostPath: {path: /run/xtables.lock, type: FileOrCreate}}
      - {name: modules, hostPath: {path: /lib/modules}}
