//! `skeg join-config`: prepares a running cluster for one more node, and gives that node's kubelet
//! its first credential.
//!
//! The credential is a bootstrap token. With it the kubelet asks for a client certificate (TLS
//! bootstrapping), which two ClusterRoleBindings let it request and have approved.

use std::net::{IpAddr, SocketAddr};
use std::path::Path;
use std::time::Duration;

use skeg_authn::bootstrap_token;
use skeg_authn::bootstrap_token::JOINING_GROUP;
use skeg_client::resources::{CLUSTER_ROLE_BINDINGS, ENDPOINTS, SECRETS, TOKEN_REVIEWS};
use skeg_client::{Client, Identity, Key, Operation, PatchType, unless_gone};
use skeg_egress::{Kubeconfig, KubeconfigError, Remote, Security};
use skeg_object::url::Url;
use skeg_object::{Status, Time, User, Value, value};
use skeg_schema::api::authentication::v1::TokenReview;
use skeg_schema::api::core::v1::Endpoints;
use skeg_schema::{Bytes, yaml};

/// A ClusterRoleBinding that joining needs.
struct Binding {
    name: &'static str,
    role: &'static str,
    groups: &'static [&'static str],
}

/// For approval, a joining token counts as its node, which may renew its own certificate.
const BINDINGS: [Binding; 2] = [
    Binding {
        name: "skeg:join:request",
        role: "system:node-bootstrapper",
        groups: &[JOINING_GROUP],
    },
    Binding {
        name: "skeg:join:approve",
        role: "system:certificates.k8s.io:certificatesigningrequests:selfnodeclient",
        groups: &[JOINING_GROUP, "system:nodes"],
    },
];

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
    #[error(transparent)]
    Kubeconfig(#[from] KubeconfigError),
    #[error("the cluster refuses: {}", .0.message)]
    Refused(#[from] Status),
    #[error("the cluster takes no bootstrap tokens; start it with --enable-bootstrap-token-auth")]
    NoTokens,
}

/// What a kubelet needs to join.
pub struct Invitation {
    /// The content of the kubelet's `--bootstrap-kubeconfig`.
    pub kubeconfig: Vec<u8>,
    /// The URL of the API server in that kubeconfig.
    pub server: String,
    /// Whether only this machine can reach that URL.
    pub is_loopback: bool,
}

/// Creates a bootstrap token for `node` that is valid for `ttl`, and a kubeconfig with it.
///
/// `admin` is an administrator's kubeconfig, by default the one that kubectl would use. `server` is
/// where the node finds the cluster, if not where that kubeconfig does.
pub async fn invite(
    admin: Option<&Path>,
    node: &str,
    server: Option<&str>,
    ttl: Duration,
) -> Result<Invitation, JoinError> {
    let expiry = Time::now().plus_seconds(ttl.as_secs_f64().ceil() as i64);
    let (token, secret) =
        bootstrap_token::for_node(node, expiry).map_err(|why| JoinError::Name(node.into(), why))?;
    let admin = Kubeconfig::resolve(admin, None)?;
    let route = admin.route.clone();
    let admins_url = admin.server.clone();
    let Security::Verified(roots) = &route.security else {
        return Err(JoinError::Unverified);
    };
    if let Some(url) = server
        && https_host(url).is_none()
    {
        return Err(JoinError::Server(url.into()));
    }
    let client = Remote::connect(admin).await?.client(Identity {
        user: User::default(),
        field_manager: "skeg",
    });
    let url = match server {
        Some(url) => url.to_owned(),
        // A server that listens on every address names loopback in its own kubeconfig.
        None if is_loopback(&admins_url) => advertised_url(&client).await?.unwrap_or(admins_url),
        None => admins_url,
    };
    grant(&client, &token, secret).await?;

    let mut cluster = value!({"server": (url.as_str())});
    if !roots.is_empty() {
        cluster.set("certificate-authority-data", Bytes::encode(roots));
    }
    if route.name != route.host {
        cluster.set("tls-server-name", &route.name);
    }
    let kubeconfig = yaml::to_vec(&value!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "bootstrap",
        "contexts": [{"name": "bootstrap", "context": {"cluster": "skeg", "user": node}}],
        "clusters": [{"name": "skeg", "cluster": cluster}],
        "users": [{"name": node, "user": {"token": token}}],
    }));
    Ok(Invitation {
        kubeconfig,
        is_loopback: is_loopback(&url),
        server: url,
    })
}

/// The host of an https URL, without its port and brackets. Any other text gives `None`.
fn https_host(url: &str) -> Option<&str> {
    let url = Url::parse(url).filter(|url| url.scheme == "https" && !url.host.is_empty())?;
    let host = url.host.strip_suffix(&format!(":{}", url.port));
    Some(host.unwrap_or(url.host).trim_matches(['[', ']']))
}

fn is_loopback(url: &str) -> bool {
    https_host(url).is_some_and(|host| {
        host == "localhost"
            || host
                .parse()
                .is_ok_and(|ip: IpAddr| ip.to_canonical().is_loopback())
    })
}

/// Where pods find the API server: the first endpoint of the `kubernetes` Service.
async fn advertised_url(client: &Client) -> Result<Option<String>, Status> {
    let key = Key::new("default", "kubernetes");
    let Some(endpoints) = unless_gone(client.send(ENDPOINTS, &key, "", Operation::Get).await)?
    else {
        return Ok(None);
    };
    let subset = Endpoints::of(&endpoints).subsets().at(0);
    let address = subset.addresses().at(0).ip().get().parse();
    let port = subset.ports().at(0).port().opt().map(u16::try_from);
    Ok(match (address, port) {
        (Ok(address), Some(Ok(port))) => {
            Some(format!("https://{}", SocketAddr::new(address, port)))
        }
        _ => None,
    })
}

/// Stores the token's Secret, and gives the token its rights. If that fails, the Secret is deleted.
async fn grant(client: &Client, token: &str, secret: Value) -> Result<(), JoinError> {
    let key = Key::of(&client.create(SECRETS, secret).await?);
    let outcome = bind_if_accepted(client, token).await;
    if outcome.is_err() {
        let delete = Operation::Delete(Default::default());
        client.send(SECRETS, &key, "", delete).await?;
    }
    outcome
}

async fn bind_if_accepted(client: &Client, token: &str) -> Result<(), JoinError> {
    let review = value!({"spec": {"token": token}});
    let review = client.create(TOKEN_REVIEWS, review).await?;
    if !TokenReview::of(&review).status().authenticated().get() {
        return Err(JoinError::NoTokens);
    }
    for binding in BINDINGS {
        binding.ensure(client).await?;
    }
    Ok(())
}

impl Binding {
    /// Creates the ClusterRoleBinding, or resets the subjects of one that exists.
    async fn ensure(&self, client: &Client) -> Result<(), Status> {
        let subject = |&group: &&str| value!({"kind": "Group", "name": group});
        let subjects: Value = self.groups.iter().map(subject).collect();
        let binding = value!({
            "metadata": {"name": (self.name)},
            "roleRef": {"kind": "ClusterRole", "name": (self.role)},
            "subjects": (&subjects),
        });
        match client.create(CLUSTER_ROLE_BINDINGS, binding).await {
            Ok(_) => {}
            Err(error) if error.reason == "AlreadyExists" => {
                let patch = Operation::Patch(PatchType::Merge, value!({"subjects": subjects}));
                let key = Key::new("", self.name);
                client.send(CLUSTER_ROLE_BINDINGS, &key, "", patch).await?;
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }
}
