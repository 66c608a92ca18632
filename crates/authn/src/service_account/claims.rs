//! The claims of bound and legacy service account tokens, and the checks that follow the
//! signature's.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use skeg_object::users::{CREDENTIAL_ID, service_account, service_account_groups};
use skeg_object::{Str, Time, User, Value};
use skeg_schema::View;
use skeg_schema::api::core::v1::Secret;
use skeg_schema::api::meta::v1::PartialObjectMetadata;

use crate::{Rejected, TokenIdentity};

/// The tolerance in seconds for clock skew, and the time for which a token outlives its object's
/// `deletionTimestamp`.
const LEEWAY: i64 = 60;

/// A reference to an object. The UID tells it from a later object of the same name.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct Reference {
    /// The object's name.
    pub name: String,
    /// The object's UID, or empty if that is not known.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub uid: String,
}

/// The object, if any, whose deletion invalidates a token.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub struct BoundObjects {
    /// The Node. In a token that is bound to a pod, it is the pod's node and is only informational.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<Reference>,
    /// The pod.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod: Option<Reference>,
    /// The Secret.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret: Option<Reference>,
}

/// The private `kubernetes.io` claim of a token: its ServiceAccount and its bound object.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct PrivateClaims {
    /// The namespace of the ServiceAccount.
    pub namespace: String,
    /// The object that the token is bound to.
    #[serde(flatten)]
    pub bound: BoundObjects,
    /// The ServiceAccount.
    #[serde(rename = "serviceaccount")]
    pub account: Reference,
    /// The expiry that was requested, in seconds since 1970, if the token was issued with a longer
    /// lifetime. A use after this time is recorded as stale.
    #[serde(rename = "warnafter", skip_serializing_if = "Option::is_none")]
    pub warn_after: Option<i64>,
}

/// The claims of a bound token.
#[derive(Deserialize, Serialize)]
pub(super) struct Claims {
    aud: Vec<String>,
    exp: i64,
    iat: i64,
    iss: String,
    #[serde(default)]
    jti: String,
    #[serde(rename = "kubernetes.io")]
    subject: PrivateClaims,
    nbf: i64,
    sub: String,
}

impl Claims {
    pub(super) fn new(
        issuer: &str,
        subject: PrivateClaims,
        audiences: &[Str],
        id: &str,
        now: Time,
        seconds: i64,
    ) -> Self {
        Self {
            aud: audiences.iter().map(Str::to_string).collect(),
            exp: now.unix().saturating_add(seconds),
            iat: now.unix(),
            iss: issuer.to_owned(),
            jti: id.to_owned(),
            nbf: now.unix(),
            sub: service_account(&subject.namespace, &subject.account.name).into(),
            subject,
        }
    }

    /// Checks the token's times, and that it names one of `audiences`.
    pub(super) fn check(self, audiences: &[Str], now: Time) -> Result<Verified, Rejected> {
        if now.unix() - LEEWAY > self.exp {
            return Err(Rejected::because("service account token has expired"));
        }
        if now.unix() + LEEWAY < self.nbf.max(self.iat) {
            return Err(Rejected::because("service account token is not valid yet"));
        }
        let wanted: std::collections::HashSet<&str> = audiences.iter().map(Str::as_str).collect();
        let shared: Vec<Str> = self
            .aud
            .iter()
            .filter(|named| wanted.contains(named.as_str()))
            .map(Str::from)
            .collect();
        if shared.is_empty() {
            return Err(Rejected::because(format_args!(
                "the token is for {:?}, not for {audiences:?}",
                self.aud
            )));
        }
        Ok(Verified {
            subject: self.subject,
            id: self.jti,
            audiences: shared,
            stored_as: None,
        })
    }
}

/// The `iss` of every legacy token.
pub(super) const SECRET_ISSUER: &str = "kubernetes/serviceaccount";

/// The claims of a legacy token, which is kept in a Secret and has no audience or expiry.
#[derive(Deserialize, Serialize)]
pub(super) struct LegacyClaims {
    iss: String,
    #[serde(rename = "kubernetes.io/serviceaccount/namespace")]
    namespace: String,
    #[serde(rename = "kubernetes.io/serviceaccount/secret.name")]
    secret: String,
    #[serde(rename = "kubernetes.io/serviceaccount/service-account.name")]
    name: String,
    #[serde(rename = "kubernetes.io/serviceaccount/service-account.uid")]
    uid: String,
    sub: String,
}

impl LegacyClaims {
    pub(super) fn new(namespace: &str, secret: &str, Reference { name, uid }: Reference) -> Self {
        let iss = SECRET_ISSUER.to_owned();
        let sub = service_account(namespace, &name).into();
        Self {
            iss,
            namespace: namespace.to_owned(),
            secret: secret.to_owned(),
            name,
            uid,
            sub,
        }
    }

    /// Converts the claims of a `token` whose signature has been verified.
    pub(super) fn accept(self, token: &str) -> Verified {
        let Self {
            namespace,
            secret,
            name,
            uid,
            ..
        } = self;
        let bound = BoundObjects {
            secret: Some(Reference {
                name: secret,
                uid: String::new(),
            }),
            ..BoundObjects::default()
        };
        let subject = PrivateClaims {
            namespace,
            bound,
            account: Reference { name, uid },
            warn_after: None,
        };
        Verified {
            subject,
            id: String::new(),
            audiences: Vec::new(),
            stored_as: Some(BASE64_STANDARD.encode(token)),
        }
    }
}

/// A token whose signature, times and audience are valid. It authenticates a user only if all of
/// its [`requirements`](Self::requirements) are met too.
#[derive(Debug)]
pub struct Verified {
    subject: PrivateClaims,
    id: String,
    audiences: Vec<Str>,
    /// For a legacy token, the base64 value that its Secret must hold.
    stored_as: Option<String>,
}

impl Verified {
    /// Returns the token's ServiceAccount and bound object.
    pub fn subject(&self) -> &PrivateClaims {
        &self.subject
    }

    /// Whether this is a legacy token, which is kept in a Secret and does not expire.
    pub fn is_legacy(&self) -> bool {
        self.stored_as.is_some()
    }

    /// Lists the objects that must still exist: the ServiceAccount and the bound object.
    pub fn requirements(&self) -> impl Iterator<Item = RequiredObject<'_>> {
        let PrivateClaims {
            namespace,
            account,
            bound,
            ..
        } = &self.subject;
        let namespace = namespace.as_str();
        // The node in a pod's token is only informational.
        let node = bound.node.as_ref().filter(|_| bound.pod.is_none());
        [
            ("serviceaccounts", namespace, Some(account)),
            ("secrets", namespace, bound.secret.as_ref()),
            ("pods", namespace, bound.pod.as_ref()),
            ("nodes", "", node),
        ]
        .into_iter()
        .filter_map(|(resource, namespace, object)| {
            let token = self.stored_as.as_deref().filter(|_| resource == "secrets");
            object.map(|Reference { name, uid }| RequiredObject {
                resource,
                namespace,
                name,
                uid,
                token,
            })
        })
    }

    /// Converts the token to the ServiceAccount's user, with extras that name the token, its pod
    /// and its node.
    pub fn into_identity(self) -> TokenIdentity {
        let PrivateClaims {
            namespace,
            account,
            bound,
            ..
        } = self.subject;
        let mut user = User {
            name: service_account(&namespace, &account.name),
            uid: account.uid.into(),
            groups: service_account_groups(&namespace),
            ..User::default()
        };
        if !self.id.is_empty() {
            user.extra.insert(
                CREDENTIAL_ID.into(),
                vec![format!("JTI={}", self.id).into()],
            );
        }
        for (kind, object) in [("pod", bound.pod), ("node", bound.node)] {
            let Some(Reference { name, uid }) = object else {
                continue;
            };
            for (detail, text) in [("name", name), ("uid", uid)] {
                if !text.is_empty() {
                    let key = format!("authentication.kubernetes.io/{kind}-{detail}");
                    user.extra.insert(key.into(), vec![text.into()]);
                }
            }
        }
        TokenIdentity::new(user, self.audiences)
    }
}

/// An object of the core group that must exist for a token to be valid.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RequiredObject<'a> {
    /// The plural name of its resource.
    pub resource: &'static str,
    /// Its namespace, which is empty for a Node.
    pub namespace: &'a str,
    /// Its name.
    pub name: &'a str,
    uid: &'a str,
    /// For a legacy token's Secret, the token that it must hold. That is compared in place of the
    /// UID.
    token: Option<&'a str>,
}

impl RequiredObject<'_> {
    /// Checks that the object was `found`, is the same one as when the token was issued, and has
    /// not been deleted for longer than the leeway.
    pub fn check(&self, found: Option<&Value>, now: Time) -> Result<(), Rejected> {
        let is_long_deleted = |object: &Value| {
            let deleted_at = PartialObjectMetadata::of(object)
                .metadata()
                .deletion_timestamp();
            deleted_at
                .opt()
                .is_some_and(|time| time < now.plus_seconds(-LEEWAY))
        };
        let is_same = |object: &Value| match self.token {
            Some(token) => {
                let stored = Secret::of(object).data().get("token").value();
                stored.is_some_and(|encoded| *encoded == token)
            }
            None => object.uid() == self.uid,
        };
        let problem = match found {
            None => "does not exist",
            Some(object) if !is_same(object) => "has been replaced",
            Some(object) if is_long_deleted(object) => "has been deleted",
            Some(_) => return Ok(()),
        };
        let Self { resource, name, .. } = self;
        Err(Rejected::because(format_args!(
            "service account token has been invalidated: {resource} {name:?} {problem}"
        )))
    }
}
