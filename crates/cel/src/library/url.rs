//! The URL library: `url('https://example.com')` and its methods.

use std::collections::BTreeMap;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};
use skeg_object::formats;
use skeg_object::url::Url;

use super::{Invocation, Library};
use crate::cost::Cost;
use crate::error::{EvalResult, fail, quoted};
use crate::value::{MapBuilder, Opaque, Val};

/// The punctuation that Go never escapes in a path. That in [`KEPT_MARKS`] stays as it is, unless
/// the path needs escaping anyway.
const PLAIN_MARKS: &str = "-_.~$&+,/:;=@";
const KEPT_MARKS: &str = "!'()*[]%";

const ESCAPED_IN_PATH: AsciiSet = {
    let mut set = NON_ALPHANUMERIC.remove(b'/');
    let mut index = 0;
    while index < PLAIN_MARKS.len() {
        set = set.remove(PLAIN_MARKS.as_bytes()[index]);
        index += 1;
    }
    set
};

pub(super) fn declare(library: &mut Library) {
    library.add("isURL(string) bool", Cost::Unit, |call| {
        call.budget
            .allocate(call.text(0).len())
            .map(|()| is_url(call.text(0)).into())
    });
    library.add("url(string) URL", Cost::Rewrite(1), |call| {
        match call.text(0) {
            text if is_url(text) && Url::parse(text).is_some() => {
                Ok(Opaque::Url(text.into()).into())
            }
            text => fail(format!(
                "URL parse error during conversion from string: parse {}: invalid URI for request",
                quoted(text)
            )),
        }
    });
    library.add(
        ".getScheme|getHost|getHostname|getPort|getEscapedPath(URL) string",
        Cost::Unit,
        part,
    );
    library.add(
        ".getQuery(URL) map<string, list<string>>",
        Cost::Unit,
        query,
    );
}

fn is_url(text: &str) -> bool {
    formats::allows("uri", text) == Some(true)
}

fn receiver<'c>(call: &mut Invocation<'c, '_>) -> EvalResult<Url<'c>> {
    let Some(Opaque::Url(text)) = call.args[0].opaque() else {
        return Ok(Url::default());
    };
    call.budget.allocate(text.len())?;
    Ok(Url::parse(text).unwrap_or_default())
}

fn part<'a>(call: &mut Invocation<'_, 'a>) -> EvalResult<Val<'a>> {
    let url = receiver(call)?;
    let is_kept = |character: char| {
        character.is_ascii_alphanumeric()
            || PLAIN_MARKS.contains(character)
            || KEPT_MARKS.contains(character)
    };
    match call.name() {
        "getScheme" => call.string(&url.scheme.to_ascii_lowercase()),
        "getHost" => call.string(&percent_decode_str(url.host).decode_utf8_lossy()),
        "getPort" => call.string(url.port),
        "getHostname" => {
            let name = url
                .host
                .strip_suffix(url.port)
                .and_then(|rest| rest.strip_suffix(':'))
                .unwrap_or(url.host);
            call.string(&percent_decode_str(name.trim_matches(['[', ']'])).decode_utf8_lossy())
        }
        _ if url.path.chars().all(is_kept) => call.string(url.path),
        _ => call.string(
            &percent_encode(
                &percent_decode_str(url.path).collect::<Vec<_>>(),
                &ESCAPED_IN_PATH,
            )
            .to_string(),
        ),
    }
}

fn query<'a>(call: &mut Invocation<'_, 'a>) -> EvalResult<Val<'a>> {
    let decode = |text: &str| {
        percent_decode_str(&text.replace('+', " "))
            .decode_utf8_lossy()
            .into_owned()
    };
    let mut parameters: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for pair in receiver(call)?
        .query
        .split('&')
        .filter(|pair| !pair.is_empty() && !pair.contains(';'))
    {
        let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
        parameters
            .entry(decode(name))
            .or_default()
            .push(decode(value));
    }
    let mut map = MapBuilder::default();
    for (name, values) in parameters {
        map.insert(call.string(&name)?, call.strings(values)?, call.budget)?;
    }
    Ok(map.finish())
}
