//! Prepares a running cluster for one more node, and gives that node's kubelet its first
//! credential.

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
use skeg_schema::{Bytes, yaml};

/// Each with its role and its groups. A joining token counts as its node where a node may renew its
/// own certificate.
const BINDINGS: [(&str, &str, &[&str]); 2] = [
    (
        "skeg:join:request",
        "system:node-bootstrapper",
        &[JOINING_GROUP],
    ),
    (
        "skeg:join:approve",
        "system:certificates.k8s.io:certificatesigningrequests:selfnodeclient",
        &[JOINING_GROUP, "system:nodes"],
    ),
];

#[derive(Debug, thiserror::Error)]
pub enum JoinError {
    #[error("{0:?} cannot be the name of a node: it {1}")]
    Name(String, skeg_pki::Unusable),
    #[error("--server: {0:?} is not an https URL")]
    Server(String),
    #[error(
        "the kubeconfig does not verify its server, so a node could not either; give it a certificate authority"
    )]
    Unverified,
    #[error(transparent)]
    Kubeconfig(#[from] KubeconfigError),
    #[error("the cluster refuses: {}", .0.message)]
    Refused(Status),
    #[error("the cluster takes no bootstrap tokens; start it with --enable-bootstrap-token-auth")]
    NoTokens,
}

impl From<Status> for JoinError {
    fn from(status: Status) -> Self {
        Self::Refused(status)
    }
}

pub struct Invitation {
    /// For the kubelet's `--bootstrap-kubeconfig`.
    pub kubeconfig: Vec<u8>,
    pub server: String,
    /// Whether only this machine can reach that.
    pub is_loopback: bool,
}

/// Without `admin`, the kubeconfig is the one that kubectl would use.
///
/// `server` is where the node finds the cluster, if not where the administrator's kubeconfig does.
pub async fn invite(
    admin: Option<&Path>,
    node: &str,
    server: Option<&str>,
    life: Duration,
) -> Result<Invitation, JoinError> {
    let expiry = Time::now().plus_seconds(life.as_secs_f64().ceil() as i64);
    let (token, secret) =
        bootstrap_token::for_node(node, expiry).map_err(|why| JoinError::Name(node.into(), why))?;
    let known = Kubeconfig::of_user(admin, None)?;
    let route = known.route.clone();
    let known_server = known.server.clone();
    let Security::Verified(roots) = &route.security else {
        return Err(JoinError::Unverified);
    };
    if let Some(url) = server.filter(|url| host_of(url).is_none()) {
        return Err(JoinError::Server(url.into()));
    }
    let client = Remote::connect(known).await?.client(Identity {
        user: User::default(),
        field_manager: "skeg",
    });
    let advertised = if server.is_none() && is_loopback(&known_server) {
        advertised(&client).await?
    } else {
        None
    };
    let url = server.or(advertised.as_deref()).unwrap_or(&known_server);
    grant(&client, &token, secret).await?;

    let mut cluster = value!({"server": url});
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
        server: url.to_owned(),
        is_loopback: is_loopback(url),
    })
}

/// Of an https URL.
fn host_of(url: &str) -> Option<&str> {
    let parts =
        Url::parse(url).filter(|parts| parts.scheme == "https" && !parts.host.is_empty())?;
    Some(
        parts
            .host
            .strip_suffix(&format!(":{}", parts.port))
            .unwrap_or(parts.host)
            .trim_matches(['[', ']']),
    )
}

fn is_loopback(url: &str) -> bool {
    let is_own_address = |host: &str| {
        host.parse()
            .is_ok_and(|ip: IpAddr| ip.to_canonical().is_loopback())
    };
    host_of(url).is_some_and(|host| host == "localhost" || is_own_address(host))
}

/// Where pods find the server. One that listens on every address names loopback in its own
/// kubeconfig.
async fn advertised(client: &Client) -> Result<Option<String>, Status> {
    let found = unless_gone(
        client
            .send(
                ENDPOINTS,
                &Key::new("default", "kubernetes"),
                "",
                Operation::Get,
            )
            .await,
    )?;
    let subset = &found.unwrap_or_default()["subsets"][0];
    let address = subset["addresses"][0]["ip"].text().parse().ok();
    let port = subset["ports"][0]["port"]
        .as_int()
        .and_then(|port| port.try_into().ok());
    Ok(address
        .zip(port)
        .map(|(address, port)| format!("https://{}", SocketAddr::new(address, port))))
}

async fn grant(client: &Client, token: &str, secret: Value) -> Result<(), JoinError> {
    let key = Key::of(&client.create(SECRETS, secret).await?);
    let outcome = async {
        let review = client
            .create(TOKEN_REVIEWS, value!({"spec": {"token": token}}))
            .await?;
        match review["status"]["authenticated"].as_bool() {
            Some(true) => Ok(bind(client).await?),
            _ => Err(JoinError::NoTokens),
        }
    };
    let outcome = outcome.await;
    if outcome.is_err() {
        client
            .send(SECRETS, &key, "", Operation::Delete(Default::default()))
            .await?;
    }
    outcome
}

async fn bind(client: &Client) -> Result<(), Status> {
    for (name, role, groups) in BINDINGS {
        let subjects: Value = groups
            .iter()
            .map(|&group| value!({"kind": "Group", "name": group}))
            .collect();
        let binding = value!({
            "metadata": {"name": name}, "roleRef": {"kind": "ClusterRole", "name": role}, "subjects": (&subjects),
        });
        match client.create(CLUSTER_ROLE_BINDINGS, binding).await {
            Err(error) if error.reason == "AlreadyExists" => {
                let patch = Operation::Patch(PatchType::Merge, value!({"subjects": subjects}));
                client
                    .send(CLUSTER_ROLE_BINDINGS, &Key::new("", name), "", patch)
                    .await?
            }
            created => created?,
        };
    }
    Ok(())
}
