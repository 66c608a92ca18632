//! What a new node must know of the cluster, as an administrator's connection finds it.

use std::net::{IpAddr, SocketAddr};
use std::path::Path;

use skeg_client::resources::{ENDPOINTS, SERVICE_CIDRS};
use skeg_client::{Client, Identity, Key, Operation, unless_gone};
use skeg_egress::{Kubeconfig, Remote, Security};
use skeg_kinds::net::Cidr;
use skeg_object::url::Url;
use skeg_object::{Status, Str, User, Value, value};
use skeg_pki::only_certificates;
use skeg_schema::Bytes;
use skeg_schema::api::core::v1::Endpoints;
use skeg_schema::api::networking::v1::ServiceCIDR;

use super::JoinError;

/// By convention, the cluster's DNS has the address at this offset in the Service range.
const DNS_OFFSET: u128 = 10;

/// A running cluster that nodes are to join.
pub struct Site {
    pub(super) client: Client,
    /// The URL at which nodes reach the API server.
    pub(super) url: String,
    /// The CAs that verify the API server, in PEM. It is empty if the system's do.
    pub(super) roots: String,
    /// The name in the API server's certificate, if that is not the host that is dialled.
    pub(super) server_name: Option<Str>,
    /// The Kubernetes version, such as `v1.37.2`.
    pub(super) version: String,
}

impl Site {
    /// Connects with `admin`, which is an administrator's kubeconfig, and by default the one that
    /// kubectl would use. `server` is where nodes find the cluster, if not where that does.
    pub async fn connect(admin: Option<&Path>, server: Option<&str>) -> Result<Self, JoinError> {
        let admin = Kubeconfig::resolve(admin, None)?;
        let route = admin.route.clone();
        let admins_url = admin.server.clone();
        let Security::Verified(roots) = route.security else {
            return Err(JoinError::Unverified);
        };
        if let Some(url) = server
            && https_host(url).is_none()
        {
            return Err(JoinError::Server(url.into()));
        }
        let connection = Remote::connect(admin).await?;
        let client = connection.client(Identity {
            user: User::default(),
            field_manager: "skeg",
        });
        let url = match server {
            Some(url) => url.to_owned(),
            // A server that listens on every address names loopback in its own kubeconfig.
            None if is_loopback(&admins_url) => {
                advertised_url(&client).await?.unwrap_or(admins_url)
            }
            None => admins_url,
        };
        Ok(Self {
            client,
            url,
            // The file may hold a key as well, and these are published.
            roots: only_certificates(&String::from_utf8_lossy(&roots)),
            server_name: (route.name != route.host).then_some(route.name),
            version: connection.release().minor().patch_release().to_owned(),
        })
    }

    /// The URL at which nodes reach the API server.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Whether only this machine can reach that URL.
    pub fn is_loopback(&self) -> bool {
        is_loopback(&self.url)
    }

    /// The `cluster` of a kubeconfig.
    pub(super) fn as_cluster(&self) -> Value {
        let mut cluster = value!({"server": (self.url.as_str())});
        if !self.roots.is_empty() {
            cluster.set(
                "certificate-authority-data",
                Bytes::encode(self.roots.as_bytes()),
            );
        }
        if let Some(name) = &self.server_name {
            cluster.set("tls-server-name", name);
        }
        cluster
    }

    /// The cluster's first range of Service addresses.
    pub(super) async fn service_range(&self) -> Result<Cidr, JoinError> {
        let key = Key::new("", "kubernetes");
        let ranges = self
            .client
            .send(SERVICE_CIDRS, &key, "", Operation::Get)
            .await?;
        let first = ServiceCIDR::of(&ranges).spec().cidrs().at(0).get();
        Cidr::parse(first).ok_or_else(|| JoinError::ServiceRange(first.to_owned()))
    }

    /// Fails if the API server's certificate is for another name than its URL has. Neither kubeadm
    /// nor the addons can be told that name.
    pub(super) fn refuse_server_name(&self) -> Result<(), JoinError> {
        match &self.server_name {
            Some(name) => Err(JoinError::ServerName(name.to_string())),
            None => Ok(()),
        }
    }
}

/// The cluster IP of the cluster's DNS.
pub(super) fn dns_address(service_range: Cidr) -> Result<IpAddr, JoinError> {
    if service_range.host_mask() <= DNS_OFFSET {
        return Err(JoinError::ServiceRange(service_range.to_string()));
    }
    Ok(service_range.nth(DNS_OFFSET))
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
