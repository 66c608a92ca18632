//! The well-known names of users and groups, including those of service accounts.

use crate::names::{dns_label, dns_subdomain};
use crate::{Str, User};

/// The user of a request without credentials.
pub const ANONYMOUS: &str = "system:anonymous";
/// The group of every authenticated user.
pub const AUTHENTICATED: &str = "system:authenticated";
/// The group of the anonymous user.
pub const UNAUTHENTICATED: &str = "system:unauthenticated";
/// The group in the client certificate that the API server presents to kubelets, in a cluster that
/// generates its own keys.
pub const KUBELET_CLIENTS: &str = "system:skeg:kubelet-clients";
/// The key in a user's extra attributes that identifies the credential that they used.
pub const CREDENTIAL_ID: &str = "authentication.kubernetes.io/credential-id";

const SERVICE_ACCOUNT_PREFIX: &str = "system:serviceaccount:";

/// The user name of a service account.
pub fn service_account(namespace: &str, name: &str) -> Str {
    [SERVICE_ACCOUNT_PREFIX, namespace, ":", name]
        .into_iter()
        .collect()
}

/// The namespace and name of the service account that a user name stands for.
pub fn split_service_account(user: &str) -> Option<(&str, &str)> {
    let (namespace, name) = user.strip_prefix(SERVICE_ACCOUNT_PREFIX)?.split_once(':')?;
    (dns_label(namespace).is_ok() && dns_subdomain(name).is_ok()).then_some((namespace, name))
}

/// The node that a user's pod runs on, if the user is a service account whose token says so.
pub fn node_of_pod(user: &User) -> Option<&str> {
    split_service_account(&user.name)?;
    match user
        .extra
        .get("authentication.kubernetes.io/node-name")?
        .as_slice()
    {
        [node] => Some(node),
        _ => None,
    }
}

/// The groups of every service account in a namespace.
pub fn service_account_groups(namespace: &str) -> Vec<Str> {
    vec![
        "system:serviceaccounts".into(),
        ["system:serviceaccounts:", namespace].into_iter().collect(),
    ]
}

/// Adds the group `system:authenticated`, unless the user is anonymous or already marked either
/// way.
pub fn authenticated(mut user: User) -> User {
    if user.name != ANONYMOUS && !user.in_group(AUTHENTICATED) && !user.in_group(UNAUTHENTICATED) {
        user.groups.push(AUTHENTICATED.into());
    }
    user
}
