//! Bootstrap tokens, with which new nodes join a cluster.
//!
//! A token has the form `ID.SECRET`, and is backed by the Secret `bootstrap-token-ID` in
//! `kube-system`. This module checks a token against its Secret, creates tokens, and signs with
//! them.

mod authenticator;

use aws_lc_rs::constant_time::verify_slices_are_equal;
use aws_lc_rs::hmac;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use skeg_object::{Str, Time, User, Value, value};
use skeg_pki::InvalidCredential;
use skeg_schema::api::core::v1::Secret;

pub use self::authenticator::BootstrapTokens;
use crate::Rejected;

/// The namespace of bootstrap tokens' Secrets.
pub const NAMESPACE: &str = "kube-system";
/// The `type` of bootstrap tokens' Secrets.
pub const TYPE: &str = "bootstrap.kubernetes.io/token";
/// The group of every token that is for one node.
pub const JOINING_GROUP: &str = "system:bootstrappers:skeg:joining";
/// The group of the tokens for `kubeadm join`, as `kubeadm token create` names it.
pub const KUBEADM_GROUP: &str = "system:bootstrappers:kubeadm:default-node-token";
/// The ConfigMap that tells anyone the cluster's address and its CA, signed with each token.
pub const CLUSTER_INFO: &str = "cluster-info";
/// The namespace of [`CLUSTER_INFO`].
pub const PUBLIC_NAMESPACE: &str = "kube-public";

const GROUP: &str = "system:bootstrappers";
const MAX_GROUP_SUFFIX: usize = 256;
const ID_LENGTH: usize = 6;
const SECRET_LENGTH: usize = 16;

/// A token that has the form of a bootstrap token, and has not been checked yet.
pub struct BootstrapToken<'a> {
    id: &'a str,
    secret: &'a str,
}

impl<'a> BootstrapToken<'a> {
    /// Splits a token into its ID and its secret. Returns `None` if it does not have that form.
    pub fn parse(token: &'a str) -> Option<Self> {
        let (id, secret) = token.split_once('.')?;
        let fits = |part: &str, length| part.len() == length && part.chars().all(is_plain);
        (fits(id, ID_LENGTH) && fits(secret, SECRET_LENGTH)).then_some(Self { id, secret })
    }

    /// Returns the name of the Secret that backs this token.
    pub fn secret_name(&self) -> String {
        format!("bootstrap-token-{}", self.id)
    }

    /// Checks the token against its `stored` Secret, and returns the user `system:bootstrap:ID`.
    pub fn user(&self, stored: &Value, now: Time) -> Result<User, Rejected> {
        let view = Secret::of(stored);
        let text = |key| data(stored, key);
        let reject = |flaw| {
            Err(Rejected::because(format_args!(
                "the bootstrap token {flaw}"
            )))
        };
        let is_live = view.r#type() == TYPE && view.metadata().deletion_timestamp().opt().is_none();
        let has_secret =
            verify_slices_are_equal(text("token-secret").as_bytes(), self.secret.as_bytes())
                .is_ok();
        if !is_live || !has_secret || text("token-id") != self.id {
            return reject("is unknown");
        }
        if expiry(stored, now).is_some_and(|expiry| expiry <= now) {
            return reject("has expired");
        }
        if text("usage-bootstrap-authentication") != "true" {
            return reject("is not for authentication");
        }
        let extra_groups = text("auth-extra-groups");
        let groups = extra_groups.split(',').filter(|_| !extra_groups.is_empty());
        if !groups.clone().all(is_extra_group) {
            return reject("names a group outside system:bootstrappers");
        }
        let groups = std::collections::BTreeSet::from_iter(groups.chain([GROUP]));
        Ok(User::new(
            &format!("system:bootstrap:{}", self.id),
            &Vec::from_iter(groups),
        ))
    }
}

/// Returns when the token in a Secret expires, if it ever does. A malformed time counts as `now`,
/// so the token is expired.
pub fn expiry(stored: &Value, now: Time) -> Option<Time> {
    let text = data(stored, "expiration");
    if text.is_empty() {
        return None;
    }
    Some(text.parse().unwrap_or(now))
}

/// Returns the group that marks a token as being for this node.
///
/// Dots in the name become colons: a bootstrap group cannot contain dots, and a node's name never
/// contains colons.
pub fn group_of_node(node: &str) -> Str {
    [GROUP, ":skeg:node:", &node.replace('.', ":")]
        .into_iter()
        .collect()
}

/// Who may use a new token.
#[derive(Clone, Copy)]
pub enum Holder<'a> {
    /// The kubelet of this node.
    Kubelet(&'a str),
    /// `kubeadm join`, for this node or else for any.
    Kubeadm(Option<&'a str>),
}

impl<'a> Holder<'a> {
    /// The only node that the token lets join, if there is one.
    pub fn node(self) -> Option<&'a str> {
        match self {
            Self::Kubelet(node) => Some(node),
            Self::Kubeadm(node) => node,
        }
    }
}

/// Generates a token. Returns it together with the Secret to create for it.
pub fn generate(holder: Holder<'_>, expiry: Time) -> Result<(String, Value), InvalidCredential> {
    let node = holder.node();
    let is_for_kubeadm = matches!(holder, Holder::Kubeadm(_));
    let mut groups = Vec::from_iter(is_for_kubeadm.then(|| Str::from(KUBEADM_GROUP)));
    if let Some(node) = node {
        let group = group_of_node(node);
        skeg_object::names::dns_subdomain(node).map_err(InvalidCredential::because)?;
        if !is_extra_group(&group) {
            return Err(InvalidCredential::because(
                "is too long for the name of a token's group",
            ));
        }
        groups.extend([JOINING_GROUP.into(), group]);
    }
    let description = match node {
        Some(node) => format!("Lets the node {node} join."),
        None => "Lets any node join.".to_owned(),
    };
    let random = random_text(ID_LENGTH + SECRET_LENGTH)?;
    let (id, secret) = random.split_at(ID_LENGTH);
    let mut data = value!({
        "description": description,
        "token-id": id,
        "token-secret": secret,
        "expiration": expiry,
        "usage-bootstrap-authentication": "true",
        "auth-extra-groups": (groups.join(",")),
    });
    if is_for_kubeadm {
        data.set("usage-bootstrap-signing", "true");
    }
    let stored = value!({
        "metadata": {"namespace": NAMESPACE, "name": (BootstrapToken { id, secret }.secret_name())},
        "type": TYPE,
        "stringData": data,
    });
    Ok((format!("{id}.{secret}"), stored))
}

/// A token's signature of a text.
pub struct Signature {
    /// The public part of the token.
    pub token_id: String,
    /// A JSON Web Signature, from which the text itself is left out.
    pub jws: String,
}

/// Signs `text` with the token in a Secret. Returns `None` unless that is a well-formed token for
/// signing.
pub fn sign(stored: &Value, text: &str) -> Option<Signature> {
    let token = format!(
        "{}.{}",
        data(stored, "token-id"),
        data(stored, "token-secret")
    );
    let token = BootstrapToken::parse(&token)?;
    if stored.name() != token.secret_name() || data(stored, "usage-bootstrap-signing") != "true" {
        return None;
    }
    let encode = |bytes: &[u8]| BASE64_URL_SAFE_NO_PAD.encode(bytes);
    let header = encode(
        value!({"alg": "HS256", "kid": (token.id)})
            .to_string()
            .as_bytes(),
    );
    let key = hmac::Key::new(hmac::HMAC_SHA256, token.secret.as_bytes());
    let tag = hmac::sign(
        &key,
        format!("{header}.{}", encode(text.as_bytes())).as_bytes(),
    );
    Some(Signature {
        token_id: token.id.to_owned(),
        jws: format!("{header}..{}", encode(tag.as_ref())),
    })
}

/// Generates lowercase letters and digits. Other random bytes are discarded, to avoid any bias.
fn random_text(length: usize) -> Result<String, InvalidCredential> {
    let mut text = String::new();
    while text.len() < length {
        let mut byte = [0];
        aws_lc_rs::rand::fill(&mut byte).map_err(InvalidCredential::because)?;
        let letter = char::from(byte[0]);
        if is_plain(letter) {
            text.push(letter);
        }
    }
    Ok(text)
}

/// Returns the decoded value of a key in a Secret's `data`.
fn data(secret: &Value, key: &str) -> String {
    String::from_utf8_lossy(&Secret::of(secret).data().get(key).get()).into_owned()
}

fn is_plain(letter: char) -> bool {
    letter.is_ascii_lowercase() || letter.is_ascii_digit()
}

/// Whether a group is valid in `auth-extra-groups`, which allows only `system:bootstrappers:NAME`.
fn is_extra_group(group: &str) -> bool {
    let Some(suffix) = group.strip_prefix("system:bootstrappers:") else {
        return false;
    };
    let is_allowed = |letter| is_plain(letter) || ":-".contains(letter);
    suffix.len() <= MAX_GROUP_SUFFIX && suffix.chars().all(is_allowed) && suffix.ends_with(is_plain)
}

#[cfg(test)]
mod tests {
    use skeg_schema::Bytes;

    use super::*;

    #[test]
    fn a_token_holds_only_while_its_secret_says_so() {
        let now = Time::now();
        let (token, secret) = generate(Holder::Kubelet("a.example"), now.plus_seconds(60)).unwrap();
        let groups = |changed: &str, to: &str| {
            let entries = secret["stringData"].entries();
            let text = |key, text: &Value| {
                Bytes::encode(if key == changed { to } else { text.text() }.as_bytes())
            };
            let data = Value::Map(
                entries
                    .map(|(key, value)| (key, text(key, value)))
                    .collect(),
            );
            let stored =
                value!({"type": (if changed == "type" { to } else { TYPE }), "data": data});
            BootstrapToken::parse(&token)
                .unwrap()
                .user(&stored, now)
                .map(|user| user.groups.join(" "))
                .ok()
        };
        let own = "system:bootstrappers system:bootstrappers:skeg:joining \
            system:bootstrappers:skeg:node:a:example";
        for (key, text, expected) in [
            ("description", "", Some(own)),
            ("expiration", "", Some(own)),
            ("auth-extra-groups", "", Some(GROUP)),
            ("type", "Opaque", None),
            ("token-secret", "", None),
            ("token-id", "OTHER", None),
            ("expiration", "2020-01-01T00:00:00Z", None),
            ("expiration", "tomorrow", None),
            ("usage-bootstrap-authentication", "yes", None),
            (
                "auth-extra-groups",
                "system:bootstrappers:a,system:masters",
                None,
            ),
            ("auth-extra-groups", "system:bootstrappers:", None),
        ] {
            assert_eq!(groups(key, text).as_deref(), expected, "{key}: {text}");
        }
    }
}
