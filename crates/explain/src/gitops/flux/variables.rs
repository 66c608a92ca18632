//! Flux's `postBuild`: variables such as `${cluster}` in what kustomize has built.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::{Captures, Regex};
use skeg_object::Value;
use skeg_schema::yaml;

use super::Data;
use crate::gitops::{Failure, broken, unknown};

/// `$$` is a dollar sign. The groups are a variable's name, and what follows that in the braces.
static REFERENCE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\$\$|\$\{(\w+)([^}]*)\}").expect("the pattern is valid"));

/// Flux substitutes in the text of a manifest, so a variable can stand for a number too. This also
/// returns the variables that have neither a value nor a default, and were left empty.
pub(super) fn substitute(
    object: &Value,
    variables: &Data,
) -> Result<(Value, BTreeSet<String>), Failure> {
    let mut undefined = BTreeSet::new();
    let text = String::from_utf8_lossy(&yaml::to_vec(object)).into_owned();
    if !text.contains('$') {
        return Ok((object.clone(), undefined));
    }
    let mut unsupported = None;
    let text = REFERENCE.replace_all(&text, |found: &Captures<'_>| {
        let Some(name) = found.get(1) else {
            return "$".to_owned();
        };
        let mut operators = [":=", ":-", "="].iter();
        let default = operators.find_map(|operator| found[2].strip_prefix(operator));
        if default.is_none() && !found[2].is_empty() {
            unsupported = Some(found[0].to_owned());
        }
        let value = variables.get(name.as_str());
        if value.is_none() && default.is_none() {
            undefined.insert(found[0].to_owned());
        }
        match value.filter(|value| !value.is_empty()) {
            Some(value) => value.replace('\n', ""),
            None => default.unwrap_or_default().to_owned(),
        }
    });
    if let Some(reference) = unsupported {
        return unknown(format!("Skeg does not evaluate {reference}"));
    }
    // The parser's message could quote a variable that comes from a Secret.
    let Ok(substituted) = yaml::parse(text.as_bytes()) else {
        let kind = object.kind();
        let name = object.name();
        return broken(format!(
            "With its variables, the {kind} {name} is not valid YAML."
        ));
    };
    Ok((substituted, undefined))
}

#[cfg(test)]
mod tests {
    use skeg_object::value;

    use super::*;

    #[test]
    fn variables_give_numbers_and_defaults_and_a_double_dollar_stays_one() {
        let variables = Data::from([("count".to_owned(), "3\n".to_owned())]);
        let object = value!({
            "a": "${count}", "b": "${tier:=gold}", "c": "$${count}", "d": "$count",
            "e": "${count}x${typo}",
        });
        let expected = value!({"a": 3, "b": "gold", "c": "${count}", "d": "$count", "e": "3x"});
        let undefined = BTreeSet::from(["${typo}".to_owned()]);
        assert_eq!(
            substitute(&object, &variables).ok(),
            Some((expected, undefined))
        );
        assert!(substitute(&value!({"a": "${count/3/4}"}), &variables).is_err());
    }
}
