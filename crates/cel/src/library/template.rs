//! The string method `format`, which fills values into a template such as `%s has %d`.

use super::conversions::{split_exponent, to_text};
use super::strings::quote;
use super::{Invocation, Library};
use crate::cost::Cost;
use crate::error::{EvalResult, fail};
use crate::value::Val;
use crate::{Budget, EvalError, Type};

const DEFAULT_PRECISION: u16 = 6;

pub(super) fn declare(library: &mut Library) {
    library.add(".format(string, list<dyn>) string", Cost::Read(1), format);
}

/// Why a template does not parse, or does not fit its arguments.
#[derive(Debug, thiserror::Error)]
pub(crate) enum TemplateError {
    #[error("the format has an unknown clause")]
    UnknownClause,
    #[error("a precision must be from 0 to 1000")]
    InvalidPrecision,
    #[error("the format has more clauses than there are arguments")]
    TooFewArguments,
    #[error("the format has fewer clauses than there are arguments")]
    TooManyArguments,
    #[error("%{verb} cannot format a value of type {type_name}")]
    WrongType { verb: char, type_name: &'static str },
}

impl From<TemplateError> for EvalError {
    fn from(error: TemplateError) -> Self {
        Self::Failed(error.to_string())
    }
}

/// A placeholder, such as `%d` or `%.2f`.
struct Clause {
    verb: char,
    precision: u16,
}

impl Clause {
    fn takes(&self, type_name: &str) -> bool {
        match (self.verb, type_name) {
            (_, "dyn") | ('d' | 'b' | 'o' | 'x' | 'X', "int" | "uint") => true,
            ('f' | 'e', "double" | "string") | ('b', "bool") | ('x' | 'X', "string" | "bytes") => {
                true
            }
            ('s', _) => {
                !matches!(
                    type_name,
                    "object" | "optional_type" | "net.IP" | "net.CIDR"
                ) && !type_name.starts_with("kube")
            }
            _ => false,
        }
    }

    /// Checks the type of this clause's argument, which is `None` if the arguments have run out.
    fn check_argument(&self, type_name: Option<&'static str>) -> Result<(), TemplateError> {
        match type_name {
            None => Err(TemplateError::TooFewArguments),
            Some(type_name) if self.takes(type_name) => Ok(()),
            Some(type_name) => Err(TemplateError::WrongType {
                verb: self.verb,
                type_name,
            }),
        }
    }
}

/// Splits a template into runs of plain text, each with the clause that follows it.
fn parse(mut template: &str) -> Result<Vec<(&str, Option<Clause>)>, TemplateError> {
    let mut pieces = Vec::new();
    while let Some((plain, rest)) = template.split_once('%') {
        if let Some(rest) = rest.strip_prefix('%') {
            pieces.push((&template[..=plain.len()], None));
            template = rest;
            continue;
        }
        let (precision, rest) =
            rest.strip_prefix('.')
                .map_or((Some(DEFAULT_PRECISION), rest), |rest| {
                    let (digits, rest) =
                        rest.split_at(rest.bytes().take_while(u8::is_ascii_digit).count());
                    (
                        digits.parse().ok().filter(|&precision| precision <= 1000),
                        rest,
                    )
                });
        let verb = rest
            .chars()
            .next()
            .filter(|verb| "sdfebxXo".contains(*verb))
            .ok_or(TemplateError::UnknownClause)?;
        pieces.push((
            plain,
            Some(Clause {
                verb,
                precision: precision.ok_or(TemplateError::InvalidPrecision)?,
            }),
        ));
        template = &rest[1..];
    }
    pieces.push((template, None));
    Ok(pieces)
}

/// Checks a constant template against the types of its arguments, at compile time.
pub(crate) fn check<'t>(
    template: &str,
    mut args: impl Iterator<Item = &'t Type>,
) -> Result<(), TemplateError> {
    for clause in parse(template)?
        .into_iter()
        .filter_map(|(_, clause)| clause)
    {
        clause.check_argument(args.next().map(Type::name))?;
    }
    if args.next().is_some() {
        return Err(TemplateError::TooManyArguments);
    }
    Ok(())
}

fn format<'a>(call: &mut Invocation<'_, 'a>) -> EvalResult<Val<'a>> {
    let list = call.list(1);
    let mut out = String::new();
    let mut args = list.iter();
    for (plain, clause) in parse(call.text(0))? {
        out.push_str(plain);
        if let Some(clause) = clause {
            let arg = args.next().transpose()?;
            clause.check_argument(arg.as_ref().map(Val::type_name))?;
            let filled = fill(&clause, &arg.unwrap_or_default(), call.budget)?;
            call.budget.allocate(filled.len())?;
            out.push_str(&filled);
        }
    }
    call.string(&out)
}

fn fill(clause: &Clause, value: &Val<'_>, budget: &mut Budget) -> EvalResult<String> {
    let whole = value
        .whole()
        .unwrap_or(matches!(value, Val::Bool(true)).into());
    let sign = if whole < 0 { "-" } else { "" };
    let magnitude = whole.unsigned_abs();
    Ok(match (clause.verb, value) {
        ('s', Val::Null | Val::List(_) | Val::Map(_)) => literal(value, budget)?,
        ('s' | 'd', _) => to_text(value)?,
        ('f' | 'e', Val::Double(number)) => decimal(*number, clause),
        ('f' | 'e', _) => match value.text() {
            text @ ("NaN" | "Infinity" | "-Infinity") => {
                decimal(text.parse().unwrap_or(f64::NAN), clause)
            }
            _ => return fail(format!("%{} cannot format a string", clause.verb)),
        },
        ('X', _) => fill(
            &Clause {
                verb: 'x',
                ..*clause
            },
            value,
            budget,
        )?
        .to_ascii_uppercase(),
        ('x', Val::Str(_) | Val::Bytes(_)) => value
            .bytes()
            .iter()
            .map(|byte| format!("{byte:02x}"))
            .collect(),
        ('x', _) => format!("{sign}{magnitude:x}"),
        ('o', _) => format!("{sign}{magnitude:o}"),
        _ => format!("{sign}{magnitude:b}"),
    })
}

/// Formats a number for `%f` or `%e` in the `en-US` locale, as upstream does: with thousands
/// separators, or a superscript exponent.
fn decimal(number: f64, clause: &Clause) -> String {
    if !number.is_finite() {
        return number.to_string().replace("inf", "∞");
    }
    if clause.verb == 'e' {
        let scientific = format!("{number:.6e}");
        let (digits, exponent) = split_exponent(&scientific);
        let raised = |digit: char| {
            "⁰¹²³⁴⁵⁶⁷⁸⁹⁻"
                .chars()
                .nth(digit.to_digit(10).unwrap_or(10) as usize)
        };
        let exponent = format!(
            "{}{:02}",
            if exponent < 0 { "-" } else { "" },
            exponent.abs()
        );
        return format!(
            "{digits}×10{}",
            exponent.chars().filter_map(raised).collect::<String>()
        );
    }
    let mut text = format!("{number:.*}", clause.precision.into());
    let mut at = text.find('.').unwrap_or(text.len());
    while at > 3 + usize::from(text.starts_with('-')) {
        at -= 3;
        text.insert(at, ',');
    }
    text
}

/// Formats a value as a CEL literal, which is how `%s` writes it inside a list or map.
fn literal(value: &Val<'_>, budget: &mut Budget) -> EvalResult<String> {
    let text = match value {
        Val::Null => "null".into(),
        Val::Str(text) => quote(text),
        Val::Bytes(_) => format!("b{}", quote(&to_text(value)?)),
        Val::Double(number) if number.is_finite() => format!("{number:.6}"),
        Val::Double(_) => quote(&to_text(value)?),
        Val::Duration(_) => format!("duration({})", quote(&to_text(value)?)),
        Val::Timestamp(_) => format!("timestamp({})", quote(&to_text(value)?)),
        Val::List(list) => {
            let items: Vec<_> = list
                .iter()
                .map(|item| literal(&item?, budget))
                .collect::<EvalResult<_>>()?;
            format!("[{}]", items.join(", "))
        }
        Val::Map(map) => {
            let entry = |(key, value): (_, EvalResult<_>)| {
                Ok(format!(
                    "{}:{}",
                    literal(&key, budget)?,
                    literal(&value?, budget)?
                ))
            };
            let mut entries: Vec<_> = map.iter().map(entry).collect::<EvalResult<_>>()?;
            entries.sort();
            format!("{{{}}}", entries.join(", "))
        }
        _ => to_text(value)?,
    };
    budget
        .allocate(text.len() + size_of::<String>())
        .map(|()| text)
}
