//! The front proxy headers (`X-Remote-*`), which tell an extension API server who the user is.

use http::{HeaderMap, HeaderName, HeaderValue};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use skeg_object::{Status, User};
use skeg_release::{Feature, Release};

use crate::Result;

/// The characters to percent-encode in the key of an extra: those that a header name cannot
/// contain, and `%` itself.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');

/// Encodes a user's name, UID, groups and extras as `X-Remote-*` headers.
///
/// Fails with 400 if a value cannot be carried by a header unchanged.
pub fn identity_headers(user: &User, release: Release) -> Result<HeaderMap> {
    let mut headers = HeaderMap::new();
    let mut add = |name: &str, text: &str| {
        // Reject surrounding whitespace. The receiver would trim it, and so see a different
        // identity.
        let value = HeaderValue::from_bytes(text.as_bytes())
            .ok()
            .filter(|_| text == text.trim_ascii());
        let unfit = || {
            Status::bad_request(format_args!(
                "{text:?} in your identity cannot be passed on in a header"
            ))
        };
        let (name, value) = HeaderName::try_from(name)
            .ok()
            .zip(value)
            .ok_or_else(unfit)?;
        headers
            .try_append(name, value)
            .map(drop)
            .map_err(|_| unfit())
    };
    add("x-remote-user", &user.name)?;
    if !user.uid.is_empty() && release.is_enabled(Feature::RemoteRequestHeaderUID) {
        add("x-remote-uid", &user.uid)?;
    }
    for group in user.groups.iter() {
        add("x-remote-group", group)?;
    }
    for (key, values) in &user.extra {
        let name = format!("x-remote-extra-{}", utf8_percent_encode(key, ESCAPED));
        for value in values.iter() {
            add(&name, value)?;
        }
    }
    Ok(headers)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_identity_arrives_whole_or_not_at_all() {
        let mut user = User::new("zoë", &["a", "b"]);
        user.extra
            .insert("example.com/a%b".into(), vec!["1".into()]);
        let headers = identity_headers(&user, Release::default()).unwrap();
        assert_eq!(headers["x-remote-user"].as_bytes(), "zoë".as_bytes());
        assert_eq!(
            headers.get_all("x-remote-group").iter().collect::<Vec<_>>(),
            ["a", "b"]
        );
        assert_eq!(headers["x-remote-extra-example.com%2fa%25b"], "1");
        for group in [
            " system:masters",
            "system:masters\t",
            "a\r\nX-Remote-Group: system:masters",
        ] {
            assert!(
                identity_headers(&User::new("ann", &[group]), Release::default()).is_err(),
                "{group:?}"
            );
        }
    }
}
