//! Splits URLs as Go's `url.Parse` does, for validation and for CEL. That is more lenient than a
//! browser: nothing is normalized, and every part may be empty.

/// The parts of a URL, as they were written.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Url<'a> {
    /// The scheme, without its colon.
    pub scheme: &'a str,
    /// Whether there is user information before the host.
    pub has_user: bool,
    /// The host, including any port.
    pub host: &'a str,
    /// The port alone.
    pub port: &'a str,
    /// The path. It is empty if a scheme is followed by something other than a slash, as in
    /// `mailto:me`.
    pub path: &'a str,
    /// The query, without its `?`.
    pub query: &'a str,
    /// The fragment, without its `#`.
    pub fragment: &'a str,
}

impl<'a> Url<'a> {
    /// Splits a URL, or returns `None` if it is malformed.
    pub fn parse(text: &'a str) -> Option<Self> {
        let (rest, fragment) = text.split_once('#').unwrap_or((text, ""));
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let is_scheme = |scheme: &str| {
            scheme.starts_with(|c: char| c.is_ascii_alphabetic())
                && scheme
                    .chars()
                    .all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c))
        };
        let (scheme, rest) = match rest.split_once(':') {
            Some((scheme, rest)) if is_scheme(scheme) => (scheme, rest),
            Some((first, _)) if !first.contains('/') => return None,
            _ => ("", rest),
        };
        let authority = rest
            .strip_prefix("//")
            .and_then(|rest| rest.split('/').next())
            .unwrap_or_default();
        let host = authority.rsplit('@').next().unwrap_or_default();
        let port = host
            .rsplit(']')
            .next()
            .and_then(|rest| rest.rsplit_once(':'))
            .map_or("", |(_, port)| port);
        let is_escape = |after: &str| {
            after
                .get(..2)
                .is_some_and(|hex| hex.bytes().all(|digit| digit.is_ascii_hexdigit()))
        };
        let well_formed = !text.contains(|c: char| c.is_ascii_control())
            && !host.contains([' ', '\\', '^', '`', '{', '|', '}'])
            && port.bytes().all(|digit| digit.is_ascii_digit())
            && rest.split('%').skip(1).all(is_escape);
        let path = rest
            .strip_prefix("//")
            .map_or(rest, |rest| &rest[authority.len()..]);
        let path = if scheme.is_empty() || path.starts_with('/') {
            path
        } else {
            ""
        };
        well_formed.then_some(Self {
            scheme,
            has_user: authority.contains('@'),
            host,
            port,
            path,
            query,
            fragment,
        })
    }
}
