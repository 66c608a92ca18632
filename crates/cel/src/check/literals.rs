//! The checker's last pass. It fixes the inferred types, and validates and prepares constants:
//! literal lists and maps, regular expressions, format strings and conversions.

use skeg_object::{Pattern, Value};

use super::infer::erase;
use super::{Checked, Checker, unwrap_optional};
use crate::error::{issue, quoted};
use crate::library::{regex, template};
use crate::syntax::{Call, Expr, Item, Literal, Node};
use crate::{Env, Program, Scope, Type};

const CONVERSIONS: [&str; 8] = [
    "bool",
    "bytes",
    "double",
    "duration",
    "int",
    "string",
    "timestamp",
    "uint",
];

impl Checker<'_> {
    /// Runs the pass on `expr` and below. `mixed` allows literal lists and maps to hold several
    /// types, as they may in the arguments of `format`.
    pub(super) fn finish(&mut self, expr: &mut Expr, mixed: bool) -> Checked<()> {
        let mixed = mixed || matches!(&expr.node, Node::Call(call) if call.name == "format");
        for child in expr.node.children() {
            self.finish(child, mixed)?;
        }
        self.settle(expr, mixed)
    }

    fn settle(&mut self, expr: &mut Expr, mixed: bool) -> Checked<()> {
        expr.ty = erase(&self.types.resolve(&expr.ty, expr.at)?);
        match &mut expr.node {
            Node::List { items, constant } => {
                *constant = items
                    .iter()
                    .map(plain)
                    .collect::<Option<Value>>()
                    .map(Box::new);
                if mixed {
                    Ok(())
                } else {
                    uniform(items.iter().map(typed))
                }
            }
            Node::Map(entries) if !mixed => {
                uniform(entries.iter().map(|(key, _)| (key.ty.clone(), key.at)))?;
                uniform(entries.iter().map(|(_, item)| typed(item)))
            }
            Node::Call(call) if regex::FUNCTIONS.contains(&&*call.name) => self.pattern(call),
            Node::Call(call) if call.name == "format" => format(call),
            Node::Call(call)
                if CONVERSIONS.contains(&&*call.name) && call.args[0].literal().is_some() =>
            {
                Scope::new(&Env::default(), [])
                    .try_constant(expr)
                    .or_else(|why| issue(expr.at, why.to_string()))
            }
            _ => Ok(()),
        }
    }

    fn pattern(&mut self, call: &mut Call) -> Checked<()> {
        let Some(source) = call.args[1].text() else {
            return Ok(());
        };
        let size = Pattern::measure(source).or_else(|why| {
            issue(
                call.args[1].at,
                format!("invalid regular expression {}: {why}", quoted(source)),
            )
        })?;
        self.pattern_states += size.states;
        if self.pattern_states > Program::MAX_PATTERN_STATES {
            return issue(
                call.args[1].at,
                "the regular expressions are too large together",
            );
        }
        call.pattern = Some((Pattern::new(source), size));
        Ok(())
    }
}

fn plain(item: &Item) -> Option<Value> {
    match item.value.literal()? {
        Literal::Bool(flag) => Some((*flag).into()),
        Literal::Int(number) => Some((*number).into()),
        Literal::Double(number) => Some((*number).into()),
        Literal::Str(text) => Some(text.into()),
        _ => None,
    }
}

fn typed(item: &Item) -> (Type, usize) {
    let ty = item.value.ty.clone();
    (
        if item.optional {
            unwrap_optional(ty).0
        } else {
            ty
        },
        item.value.at,
    )
}

fn uniform(mut members: impl Iterator<Item = (Type, usize)>) -> Checked<()> {
    let Some((first, _)) = members.next() else {
        return Ok(());
    };
    match members.find(|(ty, _)| *ty != first) {
        Some((ty, at)) => issue(
            at,
            format!("expected {first}, found {ty}: the members of a literal must have one type"),
        ),
        None => Ok(()),
    }
}

fn format(call: &Call) -> Checked<()> {
    let (Some(text), Node::List { items, .. }) = (call.args[0].text(), &call.args[1].node) else {
        return Ok(());
    };
    template::check(text, items.iter().map(|item| &item.value.ty))
        .or_else(|why| issue(call.args[0].at, why.to_string()))
}
