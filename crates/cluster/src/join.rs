//! Prepares a running cluster for more nodes, and gives them their first credential.
//!
//! The credential is a bootstrap token. With it a kubelet asks for a client certificate (TLS
//! bootstrapping), which ClusterRoleBindings let it request and have approved. This module serves a
//! bare kubelet, `kubeadm` serves `kubeadm join`, and `addons` has what the nodes run afterwards.

mod addons;
mod kubeadm;
mod site;

use std::time::Duration;

use skeg_authn::bootstrap_token::{self, Holder, JOINING_GROUP};
use skeg_client::resources::{CLUSTER_ROLE_BINDINGS, SECRETS, TOKEN_REVIEWS};
use skeg_client::{Key, Operation, Resource};
use skeg_egress::KubeconfigError;
use skeg_object::{Status, Time, Value, value};
use skeg_schema::api::authentication::v1::TokenReview;
use skeg_schema::yaml;

pub use self::site::Site;

/// The domain under which Services have their names.
const CLUSTER_DOMAIN: &str = "cluster.local";
const REQUEST_ROLE: &str = "system:node-bootstrapper";
const RENEWAL_ROLE: &str = "system:certificates.k8s.io:certificatesigningrequests:selfnodeclient";

/// Why no node could be invited.
#[derive(Debug, thiserror::Error)]
pub enum JoinError {
    #[error("{0:?} cannot be the name of a node: it {1}")]
    Name(String, skeg_pki::InvalidCredential),
    #[error("--server: {0:?} is not an https URL")]
    Server(String),
    #[error(
        "the kubeconfig does not verify its server, so a node could not either; \
         give it a certificate authority"
    )]
    Unverified,
    #[error("kubeadm needs the cluster's certificate authority, and in the kubeconfig {0}")]
    NoAuthority(skeg_pki::InvalidCredential),
    #[error(
        "nodes cannot ask for the TLS server name {0:?}; \
         use a kubeconfig whose server's certificate has the name that is dialled"
    )]
    ServerName(String),
    #[error("the range of Service addresses, {0}, has no address for the cluster's DNS")]
    ServiceRange(String),
    #[error("--image-repository: {0:?} is not the start of an image's name")]
    Repository(String),
    #[error(transparent)]
    Kubeconfig(#[from] KubeconfigError),
    #[error("the cluster refuses: {}", .0.message)]
    Refused(#[from] Status),
    #[error("the cluster takes no bootstrap tokens; start it with --enable-bootstrap-token-auth")]
    NoTokens,
}

impl Site {
    /// Returns the content of a kubelet's `--bootstrap-kubeconfig`, with a new token for `node`
    /// that is valid for `ttl`.
    pub async fn invite_kubelet(&self, node: &str, ttl: Duration) -> Result<Vec<u8>, JoinError> {
        let token = self
            .issue_token(Holder::Kubelet(node), ttl, async || Ok(()))
            .await?;
        Ok(yaml::to_vec(&value!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "bootstrap",
            "contexts": [{"name": "bootstrap", "context": {"cluster": "skeg", "user": node}}],
            "clusters": [{"name": "skeg", "cluster": (self.as_cluster())}],
            "users": [{"name": node, "user": {"token": token}}],
        })))
    }

    /// Stores a new token and gives it its rights, to which `prepare` may add. If any of that
    /// fails, the token is deleted.
    async fn issue_token(
        &self,
        holder: Holder<'_>,
        ttl: Duration,
        prepare: impl AsyncFnOnce() -> Result<(), JoinError>,
    ) -> Result<String, JoinError> {
        let expiry = Time::now().plus_seconds(ttl.as_secs_f64().ceil() as i64);
        let (token, secret) = bootstrap_token::generate(holder, expiry)
            .map_err(|why| JoinError::Name(holder.node().unwrap_or_default().into(), why))?;
        let key = Key::of(&self.client.create(SECRETS, secret).await?);
        let grant = async {
            self.check_accepted(&token).await?;
            self.bind_cluster_role("skeg:join:request", REQUEST_ROLE, &[JOINING_GROUP])
                .await?;
            // For approval, a token for one node counts as that node, which may renew its own
            // certificate.
            let groups = [JOINING_GROUP, "system:nodes"];
            self.bind_cluster_role("skeg:join:approve", RENEWAL_ROLE, &groups)
                .await?;
            prepare().await
        };
        if let Err(error) = grant.await {
            let delete = Operation::Delete(Default::default());
            self.client.send(SECRETS, &key, "", delete).await?;
            return Err(error);
        }
        Ok(token)
    }

    async fn check_accepted(&self, token: &str) -> Result<(), JoinError> {
        let review = value!({"spec": {"token": token}});
        let review = self.client.create(TOKEN_REVIEWS, review).await?;
        if TokenReview::of(&review).status().authenticated().get() {
            Ok(())
        } else {
            Err(JoinError::NoTokens)
        }
    }

    async fn bind_cluster_role(
        &self,
        name: &str,
        role: &str,
        groups: &[&str],
    ) -> Result<(), Status> {
        let binding = cluster_role_binding(name, role, groups);
        self.ensure(CLUSTER_ROLE_BINDINGS, binding, "subjects")
            .await
    }

    /// Creates an object, or sets one `field` of it if it exists.
    async fn ensure(&self, resource: &Resource, object: Value, field: &str) -> Result<(), Status> {
        let key = Key::of(&object);
        let patch = value!({field: (&object[field])});
        match self.client.create(resource, object).await {
            Err(error) if error.reason == "AlreadyExists" => {
                self.client.merge(resource, &key, "", patch).await?
            }
            outcome => outcome?,
        };
        Ok(())
    }
}

fn as_subjects(groups: &[&str]) -> Value {
    let subject = |&group: &&str| value!({"kind": "Group", "name": group});
    groups.iter().map(subject).collect()
}

fn cluster_role_binding(name: &str, role: &str, groups: &[&str]) -> Value {
    value!({
        "metadata": {"name": name},
        "roleRef": {"kind": "ClusterRole", "name": role},
        "subjects": (as_subjects(groups)),
    })
}
