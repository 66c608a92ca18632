//! Flux's `postBuild`: variables such as `${cluster}` in what kustomize has built.

use std::collections::HashMap;
use std::sync::LazyLock;

use regex::{Captures, Regex};
use skeg_object::Value;
use skeg_schema::yaml;

use super::{Failure, unknown};

/// `$$` is a dollar sign. The groups are a variable's name, and what follows that in the braces.
static REFERENCE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\$\$|\$\{(\w+)([^}]*)\}").expect("the pattern is valid"));

/// Flux substitutes in the text of a manifest, so a variable can stand for a number too.
pub(super) fn substitute(
    object: &Value,
    variables: &HashMap<String, String>,
) -> Result<Value, Failure> {
    let switch = "kustomize.toolkit.fluxcd.io/substitute";
    let text = String::from_utf8_lossy(&yaml::to_vec(object)).into_owned();
    if !text.contains('$')
        || [object.annotation(switch), object.label(switch)].contains(&Some("disabled"))
    {
        return Ok(object.clone());
    }
    let mut unsupported = None;
    let text = REFERENCE.replace_all(&text, |found: &Captures<'_>| {
        let Some(name) = found.get(1) else {
            return "$".to_owned();
        };
        let value = variables.get(name.as_str()).map_or("", String::as_str);
        let default = [":=", ":-", "="]
            .iter()
            .find_map(|operator| found[2].strip_prefix(operator));
        if default.is_none() && !found[2].is_empty() {
            unsupported = Some(found[0].to_owned());
        }
        if value.is_empty() {
            default.unwrap_or_default()
        } else {
            value
        }
        .to_owned()
    });
    if let Some(reference) = unsupported {
        return unknown(format!("Skeg does not evaluate {reference}"));
    }
    // The parser's message could quote a variable that comes from a Secret.
    yaml::parse(text.as_bytes()).map_err(|_| {
        Failure::Broken(format!(
            "With its variables, the {} {} is not valid YAML.",
            object.kind(),
            object.name()
        ))
    })
}

#[cfg(test)]
mod tests {
    use skeg_object::value;

    use super::*;

    #[test]
    fn variables_give_numbers_and_defaults_and_a_double_dollar_stays_one() {
        let variables = HashMap::from([("count".to_owned(), "3".to_owned())]);
        let object =
            value!({"a": "${count}", "b": "${tier:=gold}", "c": "$${count}", "d": "$count"});
        let substituted = substitute(&object, &variables).ok();
        assert_eq!(
            substituted,
            Some(value!({"a": 3, "b": "gold", "c": "${count}", "d": "$count"}))
        );
        assert!(substitute(&value!({"a": "${count/3/4}"}), &variables).is_err());
    }
}
