//! User impersonation: parses the `Impersonate-*` headers, and authorizes them. The verb
//! `impersonate` allows any request as the other user, and `constrained` has the narrower verbs.

mod constrained;

use percent_encoding::percent_decode_str;
use skeg_object::users::{
    ANONYMOUS, UNAUTHENTICATED, authenticated, service_account_groups, split_service_account,
};
use skeg_object::{Access, Status, Str, User};
use skeg_registry::Registry;
use skeg_release::{Feature, Minor, Release};

use self::constrained::Mode;

const AUTHENTICATION_GROUP: &str = "authentication.k8s.io";

/// A request to act as another user, which has yet to be authorized.
#[derive(Debug)]
pub struct Impersonation(User);

/// The user as whom a request goes on.
pub struct Impersonated {
    /// That user, with the implicit groups.
    pub user: User,
    /// The verb of the constrained permission that allowed it, if it was one.
    pub constraint: Option<String>,
}

impl Impersonation {
    /// Reads the `Impersonate-*` headers among a request's headers, whose names must be in
    /// lowercase. Returns `None` if the request does not impersonate.
    pub fn from_headers<'a>(
        headers: impl IntoIterator<Item = (&'a str, &'a [u8])>,
        release: Release,
    ) -> Result<Option<Self>, Status> {
        let mut name = None;
        let mut uid = None;
        let mut user = User::default();
        for (header, value) in headers {
            let Some(part) = header.strip_prefix("impersonate-") else {
                continue;
            };
            let not_text =
                |_| Status::bad_request(format_args!("the header {header} is not UTF-8"));
            let value = Str::from_utf8(value).map_err(not_text)?;
            match part {
                "user" => name = name.or(Some(value)),
                "uid" => uid = uid.or(Some(value)),
                "group" => user.groups.push(value),
                _ => {
                    if let Some(key) = part.strip_prefix("extra-") {
                        let key = percent_decode_str(key).decode_utf8().unwrap_or(key.into());
                        user.extra.entry(key.into()).or_default().push(value);
                    }
                }
            }
        }
        user.name = name.unwrap_or_default();
        user.uid = uid.unwrap_or_default();
        if !user.name.is_empty() {
            return Ok(Some(Self(user)));
        }
        if user == User::default() {
            return Ok(None);
        }
        let why = "a group, uid or extra was requested without impersonating a user";
        Err(if release.is_at_least(Minor::V1_35) {
            Status::bad_request(why)
        } else {
            Status::internal(why)
        })
    }

    /// Checks that `requester` may make `request` as the wanted user. If nothing allows that, the
    /// error is about the narrowest permission that would.
    pub async fn authorize(
        self,
        registry: &Registry,
        requester: &User,
        request: &Access<'_>,
    ) -> Result<Impersonated, Status> {
        let mut first_refusal = None;
        if registry
            .release()
            .is_enabled(Feature::ConstrainedImpersonation)
        {
            for &mode in self.modes(requester) {
                match self.authorize_in(mode, registry, requester, request).await {
                    Ok(()) => return Ok(self.constrained_by(mode)),
                    Err(refusal) => first_refusal = first_refusal.or(Some(refusal)),
                }
            }
        }
        for permission in self.required_permissions().collect::<Vec<_>>() {
            if let Err(refusal) = registry.authorize(requester, &permission).await {
                return Err(first_refusal.unwrap_or(refusal));
            }
        }
        Ok(Impersonated {
            user: self.into_user(),
            constraint: None,
        })
    }

    fn constrained_by(mut self, mode: Mode) -> Impersonated {
        if matches!(mode, Mode::AssociatedNode | Mode::ArbitraryNode) {
            self.0.groups.push("system:nodes".into());
        }
        Impersonated {
            user: self.into_user(),
            constraint: Some(mode.verb()),
        }
    }

    /// Lists the `impersonate` permissions that the real user needs: one for the user or service
    /// account, and one for each group, extra value and UID.
    fn required_permissions(&self) -> impl Iterator<Item = Access<'_>> {
        let User {
            name,
            uid,
            groups,
            extra,
        } = &self.0;
        let in_core_group = |resource, name| Access {
            verb: "impersonate",
            resource,
            name,
            ..Access::default()
        };
        let in_authentication_group = move |resource, name| Access {
            group: AUTHENTICATION_GROUP,
            version: "v1",
            ..in_core_group(resource, name)
        };
        let user = match split_service_account(name) {
            Some((namespace, name)) => Access {
                namespace,
                ..in_core_group("serviceaccounts", name)
            },
            None => in_core_group("users", name),
        };
        let groups = groups
            .iter()
            .map(move |group| in_core_group("groups", group));
        let extra = extra.iter().flat_map(move |(key, values)| {
            values.iter().map(move |value| Access {
                subresource: key,
                ..in_authentication_group("userextras", value)
            })
        });
        let uid = (!uid.is_empty()).then(|| in_authentication_group("uids", uid));
        std::iter::once(user).chain(groups).chain(extra).chain(uid)
    }

    /// Returns the impersonated user, with the implicit groups that upstream adds.
    fn into_user(self) -> User {
        let mut user = self.0;
        if user.groups.is_empty()
            && let Some((namespace, _)) = split_service_account(&user.name)
        {
            user.groups = service_account_groups(namespace);
        }
        if user.name == ANONYMOUS && !user.in_group(UNAUTHENTICATED) {
            user.groups.push(UNAUTHENTICATED.into());
        }
        authenticated(user)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(headers: &[(&'static str, &'static str)]) -> Result<Option<Impersonation>, Status> {
        Impersonation::from_headers(
            headers
                .iter()
                .map(|(name, value)| (*name, value.as_bytes())),
            Release::of(Minor::V1_34),
        )
    }

    #[test]
    fn every_part_of_the_identity_is_asked_for() {
        let headers = [
            ("impersonate-uid", "7"),
            ("impersonate-extra-example.com%2fscope", "read"),
            ("impersonate-group", "dev"),
            ("impersonate-user", "system:serviceaccount:shop:robot"),
            ("impersonate-user", "ignored"),
        ];
        let impersonation = read(&headers).unwrap().unwrap();
        let required_permissions = impersonation
            .required_permissions()
            .map(|q| [q.group, q.resource, q.subresource, q.namespace, q.name]);
        let expected = [
            ["", "serviceaccounts", "", "shop", "robot"],
            ["", "groups", "", "", "dev"],
            [
                AUTHENTICATION_GROUP,
                "userextras",
                "example.com/scope",
                "",
                "read",
            ],
            [AUTHENTICATION_GROUP, "uids", "", "", "7"],
        ];
        assert_eq!(required_permissions.collect::<Vec<_>>(), expected);
        let user = impersonation.into_user();
        assert_eq!(
            (user.uid.as_str(), user.extra["example.com/scope"].join(",")),
            ("7", "read".into())
        );
    }

    #[test]
    fn groups_are_added_as_upstream_adds_them() {
        for (name, group, expected) in [
            ("ann", None, "system:authenticated"),
            (
                "ann",
                Some("system:unauthenticated"),
                "system:unauthenticated",
            ),
            (
                "system:anonymous",
                Some("dev"),
                "dev system:unauthenticated",
            ),
            (
                "system:serviceaccount:a:b",
                None,
                "system:serviceaccounts system:serviceaccounts:a system:authenticated",
            ),
            (
                "system:serviceaccount:a:b",
                Some("dev"),
                "dev system:authenticated",
            ),
            ("system:serviceaccount:a:b:c", None, "system:authenticated"),
        ] {
            let mut headers = vec![("impersonate-user", name)];
            headers.extend(group.map(|group| ("impersonate-group", group)));
            assert_eq!(
                read(&headers)
                    .unwrap()
                    .unwrap()
                    .into_user()
                    .groups
                    .join(" "),
                expected,
                "{name}"
            );
        }
    }

    #[test]
    fn details_need_a_user() {
        assert!(
            read(&[("accept", "*/*"), ("impersonate-user", "")])
                .unwrap()
                .is_none()
        );
        for header in [
            "impersonate-group",
            "impersonate-uid",
            "impersonate-extra-key",
        ] {
            assert_eq!(read(&[(header, "value")]).unwrap_err().code, 500);
        }
    }
}
