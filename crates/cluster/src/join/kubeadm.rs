//! What `kubeadm join` expects of a cluster: three ConfigMaps, and the right to read them.
//!
//! `kubeadm init` would make these. They have its names, so `kubeadm token create` works as well.

use std::time::Duration;

use skeg_authn::bootstrap_token::{CLUSTER_INFO, Holder, KUBEADM_GROUP, PUBLIC_NAMESPACE};
use skeg_client::resources::{
    CLUSTER_ROLE_BINDINGS, CLUSTER_ROLES, CONFIG_MAPS, ROLE_BINDINGS, ROLES,
};
use skeg_client::{Key, Operation, Resource, unless_gone};
use skeg_object::url::Url;
use skeg_object::{Status, Value, value};
use skeg_schema::yaml;

use super::site::dns_address;
use super::{CLUSTER_DOMAIN, JoinError, REQUEST_ROLE, Site, as_subjects, cluster_role_binding};

const NEW_NODE_ROLE: &str = "system:certificates.k8s.io:certificatesigningrequests:nodeclient";
const GET_NODES: &str = "kubeadm:get-nodes";
const MANAGED_BY: &str = "app.kubernetes.io/managed-by";

/// A ConfigMap with one YAML document, and the Role by which it is read.
struct Publication {
    key: Key,
    data_key: &'static str,
    content: Value,
    /// Whether it describes the cluster, and so is written again. Otherwise it is the user's to edit.
    is_refreshed: bool,
    role: &'static str,
    readers: Value,
}

impl Site {
    /// Returns the arguments of `kubeadm join`, with a new token that is valid for `ttl`. If `node`
    /// is given, the token is for that node alone.
    pub async fn invite_kubeadm(
        &self,
        node: Option<&str>,
        ttl: Duration,
    ) -> Result<Vec<String>, JoinError> {
        self.refuse_server_name()?;
        let pins = skeg_pki::pem::public_key_pins(&self.roots).map_err(JoinError::NoAuthority)?;
        let endpoint = self.endpoint()?;
        let prepare = async || self.prepare_for_kubeadm(node.is_none()).await;
        let token = self
            .issue_token(Holder::Kubeadm(node), ttl, prepare)
            .await?;
        let mut arguments = vec![endpoint, "--token".into(), token];
        for pin in pins {
            arguments.extend(["--discovery-token-ca-cert-hash".into(), pin]);
        }
        if let Some(node) = node {
            arguments.extend(["--node-name".into(), node.into()]);
        }
        Ok(arguments)
    }

    /// The API server's `host:port`.
    fn endpoint(&self) -> Result<String, JoinError> {
        let url = Url::parse(&self.url).ok_or_else(|| JoinError::Server(self.url.clone()))?;
        Ok(match url.port {
            "" => format!("{}:443", url.host),
            _ => url.host.to_owned(),
        })
    }

    /// Roles and bindings that exist stay as they are, as they may be kubeadm's or have been edited.
    async fn prepare_for_kubeadm(&self, admits_any_node: bool) -> Result<(), JoinError> {
        for publication in self.publications().await? {
            self.publish(&publication).await?;
            self.allow_reading(publication).await?;
        }
        // kubeadm makes sure that no node of its name is running.
        let rule = value!({"apiGroups": [""], "resources": ["nodes"], "verbs": ["get"]});
        let role = value!({"metadata": {"name": GET_NODES}, "rules": [rule]});
        self.create_if_missing(CLUSTER_ROLES, role).await?;
        let mut bindings = vec![
            (GET_NODES, GET_NODES),
            ("kubeadm:kubelet-bootstrap", REQUEST_ROLE),
        ];
        if admits_any_node {
            bindings.push(("kubeadm:node-autoapprove-bootstrap", NEW_NODE_ROLE));
        }
        for (name, role) in bindings {
            let binding = cluster_role_binding(name, role, &[KUBEADM_GROUP]);
            self.create_if_missing(CLUSTER_ROLE_BINDINGS, binding)
                .await?;
        }
        Ok(())
    }

    async fn create_if_missing(&self, resource: &Resource, object: Value) -> Result<(), Status> {
        match self.client.create(resource, object).await {
            Err(error) if error.reason != "AlreadyExists" => Err(error),
            _ => Ok(()),
        }
    }

    async fn publications(&self) -> Result<[Publication; 3], JoinError> {
        let nodes = as_subjects(&[KUBEADM_GROUP, "system:nodes"]);
        let cluster_info = Publication {
            key: Key::new(PUBLIC_NAMESPACE, CLUSTER_INFO),
            data_key: "kubeconfig",
            content: value!({
                "apiVersion": "v1",
                "kind": "Config",
                "clusters": [{"name": "", "cluster": (self.as_cluster())}],
            }),
            is_refreshed: true,
            role: "kubeadm:bootstrap-signer-clusterinfo",
            readers: value!([{"kind": "User", "name": "system:anonymous"}]),
        };
        let service_range = self.service_range().await?;
        let kubeadm_config = Publication {
            key: Key::new("kube-system", "kubeadm-config"),
            data_key: "ClusterConfiguration",
            content: value!({
                "apiVersion": "kubeadm.k8s.io/v1beta4",
                "kind": "ClusterConfiguration",
                "kubernetesVersion": (self.version.as_str()),
                "controlPlaneEndpoint": (self.endpoint()?),
                "networking": {"dnsDomain": CLUSTER_DOMAIN, "serviceSubnet": (service_range.to_string())},
            }),
            is_refreshed: true,
            role: "kubeadm:nodes-kubeadm-config",
            readers: nodes.clone(),
        };
        // A kubelet's own defaults already have it authenticate and authorize its callers.
        let kubelet_config = Publication {
            key: Key::new("kube-system", "kubelet-config"),
            data_key: "kubelet",
            content: value!({
                "apiVersion": "kubelet.config.k8s.io/v1beta1",
                "kind": "KubeletConfiguration",
                "authentication": {"x509": {"clientCAFile": "/etc/kubernetes/pki/ca.crt"}},
                "cgroupDriver": "systemd",
                "clusterDNS": [(dns_address(service_range)?.to_string())],
                "clusterDomain": CLUSTER_DOMAIN,
                "rotateCertificates": true,
                "staticPodPath": "/etc/kubernetes/manifests",
            }),
            is_refreshed: false,
            role: "kubeadm:kubelet-config",
            readers: nodes,
        };
        Ok([cluster_info, kubeadm_config, kubelet_config])
    }

    /// Writes the ConfigMap, unless it is somebody else's, as in a cluster that kubeadm has made.
    async fn publish(&self, publication: &Publication) -> Result<(), Status> {
        let Publication { key, data_key, .. } = publication;
        let stored = unless_gone(self.client.send(CONFIG_MAPS, key, "", Operation::Get).await)?;
        let is_own = |stored: Value| stored.label(MANAGED_BY) == Some("skeg");
        if !stored.is_none_or(|stored| publication.is_refreshed && is_own(stored)) {
            return Ok(());
        }
        let text = String::from_utf8_lossy(&yaml::to_vec(&publication.content)).into_owned();
        let mut data = value!({});
        data.set(data_key, text);
        let config_map = value!({
            "metadata": {
                "namespace": (&key.namespace),
                "name": (&key.name),
                "labels": {MANAGED_BY: "skeg"},
            },
            "data": data,
        });
        self.ensure(CONFIG_MAPS, config_map, "data").await
    }

    async fn allow_reading(&self, publication: Publication) -> Result<(), Status> {
        let Publication {
            key, role, readers, ..
        } = publication;
        let metadata = value!({"namespace": (&key.namespace), "name": role});
        let rule = value!({
            "apiGroups": [""],
            "resources": ["configmaps"],
            "resourceNames": [(&key.name)],
            "verbs": ["get"],
        });
        let binding = value!({
            "metadata": (&metadata),
            "roleRef": {"kind": "Role", "name": role},
            "subjects": readers,
        });
        self.create_if_missing(ROLES, value!({"metadata": metadata, "rules": [rule]}))
            .await?;
        self.create_if_missing(ROLE_BINDINGS, binding).await
    }
}
