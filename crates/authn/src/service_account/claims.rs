//! What a token says.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use skeg_object::users::{CREDENTIAL_ID, service_account, service_account_groups};
use skeg_object::{Str, Time, User, Value};

use crate::{Rejected, TokenIdentity};

/// Seconds allowed for clocks that differ, and for a token to outlive the start of its object's
/// deletion.
const LEEWAY: i64 = 60;

/// One object, and not a later one of the same name.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct Reference {
    pub name: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub uid: String,
}

/// The object that a token dies with, if any. A pod's token also names its node, for information
/// only.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub struct Bound {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<Reference>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod: Option<Reference>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret: Option<Reference>,
}

/// Whom a token is for.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct Subject {
    pub namespace: String,
    #[serde(flatten)]
    pub bound: Bound,
    #[serde(rename = "serviceaccount")]
    pub account: Reference,
    /// The end of the life that was asked for, in seconds since 1970, if the token was given a
    /// longer one.
    #[serde(rename = "warnafter", skip_serializing_if = "Option::is_none")]
    pub stale_after: Option<i64>,
}

#[derive(Deserialize, Serialize)]
pub(super) struct Claims {
    aud: Vec<String>,
    exp: i64,
    iat: i64,
    iss: String,
    #[serde(default)]
    jti: String,
    #[serde(rename = "kubernetes.io")]
    subject: Subject,
    nbf: i64,
    sub: String,
}

impl Claims {
    pub(super) fn new(
        issuer: &str,
        subject: Subject,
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

pub(super) const SECRET_ISSUER: &str = "kubernetes/serviceaccount";

/// What a token says that is kept in a Secret. It has no audience and no end.
#[derive(Deserialize, Serialize)]
pub(super) struct SecretClaims {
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

impl SecretClaims {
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

    pub(super) fn accept(self, token: &str) -> Verified {
        let Self {
            namespace,
            secret,
            name,
            uid,
            ..
        } = self;
        let bound = Bound {
            secret: Some(Reference {
                name: secret,
                uid: String::new(),
            }),
            ..Bound::default()
        };
        let subject = Subject {
            namespace,
            bound,
            account: Reference { name, uid },
            stale_after: None,
        };
        Verified {
            subject,
            id: String::new(),
            audiences: Vec::new(),
            stored_as: Some(BASE64_STANDARD.encode(token)),
        }
    }
}

/// A token whose signature, times and audience hold. It counts once all its
/// [`requirements`](Self::requirements) do.
#[derive(Debug)]
pub struct Verified {
    subject: Subject,
    id: String,
    audiences: Vec<Str>,
    /// The token as its Secret must hold it, if it is of that sort.
    stored_as: Option<String>,
}

impl Verified {
    pub fn subject(&self) -> &Subject {
        &self.subject
    }

    /// Whether it is a legacy token, which is kept in a Secret and has no end.
    pub fn is_legacy(&self) -> bool {
        self.stored_as.is_some()
    }

    /// The objects to look up.
    pub fn requirements(&self) -> impl Iterator<Item = Requirement<'_>> {
        let Subject {
            namespace,
            account,
            bound,
            ..
        } = &self.subject;
        let namespace = namespace.as_str();
        [
            ("serviceaccounts", namespace, Some(account)),
            ("secrets", namespace, bound.secret.as_ref()),
            ("pods", namespace, bound.pod.as_ref()),
            (
                "nodes",
                "",
                bound.node.as_ref().filter(|_| bound.pod.is_none()),
            ),
        ]
        .into_iter()
        .filter_map(|(resource, namespace, object)| {
            let token = self.stored_as.as_deref().filter(|_| resource == "secrets");
            object.map(|Reference { name, uid }| Requirement {
                resource,
                namespace,
                name,
                uid,
                token,
            })
        })
    }

    /// The service account as a user, with extras that name the token, its pod and its node.
    pub fn into_identity(self) -> TokenIdentity {
        let Subject {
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
            let details = object
                .into_iter()
                .flat_map(|Reference { name, uid }| [("name", name), ("uid", uid)]);
            for (detail, text) in details.filter(|(_, text)| !text.is_empty()) {
                user.extra.insert(
                    format!("authentication.kubernetes.io/{kind}-{detail}").into(),
                    vec![text.into()],
                );
            }
        }
        TokenIdentity::new(user, self.audiences)
    }
}

/// An object of the core group that must still exist.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Requirement<'a> {
    pub resource: &'static str,
    /// Empty for a node.
    pub namespace: &'a str,
    pub name: &'a str,
    uid: &'a str,
    /// What a Secret is known by in place of its uid.
    token: Option<&'a str>,
}

impl Requirement<'_> {
    /// Judges what the lookup found.
    pub fn check(&self, found: Option<&Value>, now: Time) -> Result<(), Rejected> {
        let deleted = |object: &Value| {
            object["metadata"]["deletionTimestamp"]
                .text()
                .parse::<Time>()
                .ok()
        };
        let is_same = |object: &Value| {
            self.token.map_or(object.uid() == self.uid, |token| {
                object["data"]["token"] == token
            })
        };
        let problem = match found {
            None => "does not exist",
            Some(object) if !is_same(object) => "has been replaced",
            Some(object) if deleted(object).is_some_and(|at| at < now.plus_seconds(-LEEWAY)) => {
                "has been deleted"
            }
            Some(_) => return Ok(()),
        };
        let Self { resource, name, .. } = self;
        Err(Rejected::because(format_args!(
            "service account token has been invalidated: {resource} {name:?} {problem}"
        )))
    }
}
