//! Rewrites the links in proxied HTML pages and redirects.
//!
//! A site behind the `proxy` subresource assumes that it is served at `/`. Its absolute links need
//! the proxy's path in front, or they would lead to the API server itself.

use std::ops::Range;

/// The elements whose content is raw text, in which nothing is a tag.
const RAW_TEXT_ELEMENTS: [&str; 4] = ["script", "style", "textarea", "title"];
/// The attributes whose value is a URL.
const URL_ATTRIBUTES: &str = "action background cite classid codebase data formaction \
    href icon longdesc manifest poster profile src usemap";

/// Rewrites links so that they lead through one proxy.
pub(super) struct Links<'a> {
    /// The path of the `proxy` subresource.
    pub prefix: &'a str,
    /// The API server's host, as the client names it.
    pub api_host: &'a str,
    /// The `host:port` of the proxied site.
    pub backend_host: &'a str,
}

impl Links<'_> {
    /// Returns the rewritten link, or `None` if the link is relative or leads to another site.
    pub(super) fn rewrite(&self, link: &str) -> Option<String> {
        let schemes = ["http://", "https://", "//"];
        let Some(rest) = schemes.iter().find_map(|scheme| link.strip_prefix(scheme)) else {
            return link.starts_with('/').then(|| self.through_proxy(link));
        };
        let (host, path) = rest.split_at(rest.find('/')?);
        if host == self.api_host {
            let origin = link.strip_suffix(path)?;
            return Some(format!("{origin}{}", self.through_proxy(path)));
        }
        self.is_behind(host).then(|| self.through_proxy(path))
    }

    /// Puts the proxy's path before an absolute path, unless it is there already.
    fn through_proxy(&self, path: &str) -> String {
        if path.starts_with(self.prefix) {
            return path.to_owned();
        }
        format!("{}{path}", self.prefix)
    }

    /// Whether `host` names the proxied site, allowing for an omitted default port.
    fn is_behind(&self, host: &str) -> bool {
        matches!(
            self.backend_host.strip_prefix(host),
            Some("" | ":80" | ":443")
        )
    }

    /// Rewrites the links in an HTML page, and leaves every other byte as it is.
    pub(super) fn rewrite_page(&self, page: &[u8]) -> Vec<u8> {
        let mut scanner = Scanner { page, at: 0 };
        let mut out = Vec::with_capacity(page.len());
        let mut copied = 0;
        while let Some(tag) = scanner.next_tag() {
            while let Some((name, value)) = scanner.next_attribute() {
                let is_link = URL_ATTRIBUTES
                    .split(' ')
                    .any(|attribute| name.eq_ignore_ascii_case(attribute.as_bytes()));
                if is_link
                    && let Ok(link) = std::str::from_utf8(&page[value.clone()])
                    && let Some(link) = self.rewrite(link)
                {
                    out.extend_from_slice(&page[copied..value.start]);
                    out.extend_from_slice(link.as_bytes());
                    copied = value.end;
                }
            }
            if let Some(element) = RAW_TEXT_ELEMENTS
                .iter()
                .find(|element| tag.eq_ignore_ascii_case(element.as_bytes()))
            {
                scanner.skip_past(&format!("</{element}"));
            }
        }
        out.extend_from_slice(&page[copied..]);
        out
    }
}

/// A minimal HTML scanner, which finds start tags and their attributes in one pass.
struct Scanner<'a> {
    page: &'a [u8],
    at: usize,
}

impl<'a> Scanner<'a> {
    fn rest(&self) -> &'a [u8] {
        &self.page[self.at..]
    }

    fn take_while(&mut self, wanted: impl Fn(u8) -> bool) -> Range<usize> {
        let start = self.at;
        self.at += self.rest().iter().take_while(|&&byte| wanted(byte)).count();
        start..self.at
    }

    fn eat(&mut self, byte: u8) -> bool {
        let is_next = self.rest().first() == Some(&byte);
        self.at += usize::from(is_next);
        is_next
    }

    fn skip_past(&mut self, end: &str) {
        let found = self
            .rest()
            .windows(end.len())
            .position(|text| text.eq_ignore_ascii_case(end.as_bytes()));
        self.at = found.map_or(self.page.len(), |index| self.at + index + end.len());
    }

    fn name(&mut self) -> &'a [u8] {
        &self.page[self.take_while(|byte| !byte.is_ascii_whitespace() && !b"/=>".contains(&byte))]
    }

    /// Advances to the next start tag outside a comment, and returns its name.
    fn next_tag(&mut self) -> Option<&'a [u8]> {
        loop {
            self.skip_past("<");
            if self.rest().first()?.is_ascii_alphabetic() {
                return Some(self.name());
            }
            if self.rest().starts_with(b"!--") {
                self.skip_past("-->");
            }
        }
    }

    /// Returns the name of the current tag's next attribute, and the position of its value.
    fn next_attribute(&mut self) -> Option<(&'a [u8], Range<usize>)> {
        self.take_while(|byte| byte.is_ascii_whitespace() || byte == b'/');
        if let None | Some(b'>') = self.rest().first() {
            return None;
        }
        let name = self.name();
        self.take_while(|byte| byte.is_ascii_whitespace());
        if !self.eat(b'=') {
            return Some((name, 0..0));
        }
        self.take_while(|byte| byte.is_ascii_whitespace());
        let Some(quote) = [b'"', b'\''].into_iter().find(|&quote| self.eat(quote)) else {
            let value = self.take_while(|byte| !byte.is_ascii_whitespace() && byte != b'>');
            return Some((name, value));
        };
        let value = self.take_while(|byte| byte != quote);
        self.eat(quote);
        Some((name, value))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const LINKS: Links<'_> = Links {
        prefix: "/p",
        api_host: "api:6443",
        backend_host: "10.0.0.1:80",
    };

    #[test]
    fn only_a_link_to_the_site_itself_changes() {
        for (link, expected) in [
            ("/a?b#c", Some("/p/a?b#c")),
            ("/p/a", Some("/p/a")),
            ("http://10.0.0.1/a", Some("/p/a")),
            ("//10.0.0.1:80/", Some("/p/")),
            ("https://api:6443/a", Some("https://api:6443/p/a")),
            ("http://10.0.0.1:81/a", None),
            ("https://example.com/a", None),
            ("a/b", None),
            ("", None),
        ] {
            assert_eq!(LINKS.rewrite(link).as_deref(), expected, "{link}");
        }
    }

    #[test]
    fn a_page_changes_only_in_its_links() {
        let page = r#"<A hidden HREF = "@/a" title="href=/b>">/c</a><img src=@/d/><!-- <a href="/e"> -->
            <script src='@/f'>"<a href='/g'>"</SCRIPT> 1 < 2 <form action="@/"#;
        assert_eq!(
            LINKS.rewrite_page(page.replace('@', "").as_bytes()),
            page.replace('@', "/p").as_bytes()
        );
    }

    proptest! {
        #[test]
        fn nothing_of_a_page_is_lost(page in r#"(<a|<!--|-->|<script|src|[ =/>"'é])*"#) {
            let rewritten = String::from_utf8(LINKS.rewrite_page(page.as_bytes())).unwrap();
            prop_assert_eq!(rewritten.replace("/p", ""), page);
        }
    }
}
