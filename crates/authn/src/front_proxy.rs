//! Request header authentication: a front proxy, such as the aggregator, has authenticated the user
//! and names them in headers like `X-Remote-User`.

use http::HeaderMap;
use percent_encoding::percent_decode_str;
use skeg_object::{Str, User};
use skeg_pki::Reloading;

use crate::{ClientCas, Rejected};

/// The configuration of request header authentication.
pub struct FrontProxy {
    /// The CAs of front proxies. The headers are believed only from a client whose certificate one
    /// of them has signed.
    pub authorities: Reloading<ClientCas>,
    /// The allowed proxies, and the names of the headers.
    pub settings: RequestHeaderConfig,
}

/// The values of the `--requestheader-*` flags.
#[derive(Clone, Debug, Default)]
pub struct RequestHeaderConfig {
    /// The common names that a proxy's certificate may have. If it is empty, any name is allowed.
    pub allowed_names: Vec<String>,
    /// The headers that may hold the user's name. The first that is set is used.
    pub username_headers: Vec<String>,
    /// The headers that may hold the user's UID. The first that is set is used.
    pub uid_headers: Vec<String>,
    /// The headers that hold the user's groups.
    pub group_headers: Vec<String>,
    /// The prefixes of the headers that hold the user's extras. The rest of a header's name is the
    /// key.
    pub extra_prefixes: Vec<String>,
}

impl RequestHeaderConfig {
    /// Fills each empty list with its default: the headers that the aggregator sends, and `client`
    /// as the allowed name.
    pub fn with_defaults(mut self, client: &str) -> Self {
        for (list, default) in [
            (&mut self.allowed_names, client),
            (&mut self.username_headers, "X-Remote-User"),
            (&mut self.uid_headers, "X-Remote-Uid"),
            (&mut self.group_headers, "X-Remote-Group"),
            (&mut self.extra_prefixes, "X-Remote-Extra-"),
        ] {
            if list.is_empty() {
                list.push(default.to_owned());
            }
        }
        self
    }

    /// Whether a header of this name carries an identity, and so must not be forwarded from a
    /// client.
    pub fn identifies(&self, header: &str) -> bool {
        let mut names = self
            .username_headers
            .iter()
            .chain(&self.uid_headers)
            .chain(&self.group_headers);
        names.any(|name| name.eq_ignore_ascii_case(header)) || self.extra_key(header).is_some()
    }

    /// Returns the key of the extra that a header carries, if it has one of the prefixes.
    fn extra_key<'a>(&self, header: &'a str) -> Option<&'a str> {
        self.extra_prefixes.iter().find_map(|prefix| {
            let (start, key) = header.split_at_checked(prefix.len())?;
            start.eq_ignore_ascii_case(prefix).then_some(key)
        })
    }

    /// Returns the user that the headers name, if any. The caller must still verify the client's
    /// certificate.
    pub(crate) fn claimed_user(&self, headers: &HeaderMap) -> Result<Option<User>, Rejected> {
        let text = |value: &http::HeaderValue| {
            Str::from_utf8(value.as_bytes())
                .map_err(|_| Rejected::because("a front proxy's header is not UTF-8"))
        };
        let first = |names: &[String]| {
            names
                .iter()
                .filter_map(|name| headers.get(name))
                .find(|value| !value.is_empty())
                .map(text)
                .transpose()
        };
        let Some(name) = first(&self.username_headers)? else {
            return Ok(None);
        };
        let mut user = User {
            name,
            uid: first(&self.uid_headers)?.unwrap_or_default(),
            ..User::default()
        };
        for header in &self.group_headers {
            for group in headers.get_all(header) {
                if !group.is_empty() {
                    user.groups.push(text(group)?);
                }
            }
        }
        for (header, value) in headers {
            let Some(key) = self.extra_key(header.as_str()) else {
                continue;
            };
            let key = percent_decode_str(key).decode_utf8().unwrap_or(key.into());
            user.extra.entry(key.into()).or_default().push(text(value)?);
        }
        Ok(Some(user))
    }
}
