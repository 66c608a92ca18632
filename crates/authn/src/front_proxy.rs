//! A proxy that has authenticated its client, and names them in headers.

use http::HeaderMap;
use percent_encoding::percent_decode_str;
use skeg_object::{Str, User};
use skeg_pki::Reloading;

use crate::{ClientCas, Rejected};

pub struct FrontProxy {
    /// Only a client with a certificate from one of them is believed.
    pub authorities: Reloading<ClientCas>,
    pub settings: ProxySettings,
}

/// What the `--requestheader-*` flags say. Of the headers for a name or a uid, the first that is
/// set counts.
#[derive(Clone, Debug, Default)]
pub struct ProxySettings {
    /// The common names that a proxy's certificate may have. Without any, all may.
    pub allowed_names: Vec<String>,
    pub username_headers: Vec<String>,
    pub uid_headers: Vec<String>,
    pub group_headers: Vec<String>,
    pub extra_prefixes: Vec<String>,
}

impl ProxySettings {
    /// With the headers that aggregation sends, and the name of its client, for whatever is not
    /// set.
    pub fn or_usual(mut self, client: &str) -> Self {
        for (list, usual) in [
            (&mut self.allowed_names, client),
            (&mut self.username_headers, "X-Remote-User"),
            (&mut self.uid_headers, "X-Remote-Uid"),
            (&mut self.group_headers, "X-Remote-Group"),
            (&mut self.extra_prefixes, "X-Remote-Extra-"),
        ] {
            list.extend(list.is_empty().then(|| usual.to_owned()));
        }
        self
    }

    /// Whether a header of this name says who is asking, and so must not be passed on.
    pub fn identifies(&self, header: &str) -> bool {
        let mut whole = self
            .username_headers
            .iter()
            .chain(&self.uid_headers)
            .chain(&self.group_headers);
        whole.any(|name| name.eq_ignore_ascii_case(header)) || self.extra_key(header).is_some()
    }

    fn extra_key<'a>(&self, header: &'a str) -> Option<&'a str> {
        self.extra_prefixes
            .iter()
            .find_map(|prefix| {
                header
                    .split_at_checked(prefix.len())
                    .filter(|(start, _)| start.eq_ignore_ascii_case(prefix))
            })
            .map(|(_, key)| key)
    }

    /// Whom the headers name, if anybody. Whether to believe them is another question.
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
        let groups = self
            .group_headers
            .iter()
            .flat_map(|name| headers.get_all(name));
        user.groups = groups
            .filter(|group| !group.is_empty())
            .map(text)
            .collect::<Result<_, _>>()?;
        for (key, value) in headers
            .iter()
            .filter_map(|(name, value)| Some((self.extra_key(name.as_str())?, value)))
        {
            let key = percent_decode_str(key).decode_utf8().unwrap_or(key.into());
            user.extra.entry(key.into()).or_default().push(text(value)?);
        }
        Ok(Some(user))
    }
}
