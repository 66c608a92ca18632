//! The calls that are syntax: `has`, and those that bind variables.

use skeg_object::Str;

use super::parser::build;
use super::{Call, Expr, Fold, Loop, Mode, Node};
use crate::error::{Flaw, flaw};

/// The macro that `call` spells, or else the call itself.
pub(super) fn expand(call: Call) -> Result<Node, Flaw> {
    let (fold, names) = match (call.member, call.name.as_str(), call.args.len()) {
        (false, "has", 1) => return presence(call),
        (true, "all", count @ (3 | 4)) => (Fold::All, count - 2),
        (true, "exists", count @ (3 | 4)) => (Fold::Exists, count - 2),
        (true, "exists_one", 3) => (Fold::ExistsOne, 1),
        (true, "exists_one" | "existsOne", 4) => (Fold::ExistsOne, 2),
        (true, "map", 3 | 4) | (true, "filter", 3) => (Fold::Collect, 1),
        (true, "transformList", 4 | 5) => (Fold::Collect, 2),
        (true, "transformMap", 4 | 5) => (Fold::TransformMap, 2),
        (true, "transformMapEntry", 4 | 5) => (Fold::TransformMapEntry, 2),
        (true, "sortBy", 3) => (Fold::SortBy, 1),
        (true, "optMap", 3) => (Fold::OptMap, 1),
        (true, "optFlatMap", 3) => (Fold::OptFlatMap, 1),
        _ => return Ok(Node::Call(call.into())),
    };
    let mut args = call.args;
    let range = args.remove(0);
    let names: Vec<_> = args
        .drain(..names)
        .map(variable)
        .collect::<Result<_, _>>()?;
    if names.get(1) == names.first() {
        return flaw(
            args[0].at,
            format!("both variables are named '{}'", names[0]),
        );
    }
    if call.name == "filter" {
        args.push(build(Node::Name(names[0].clone()), range.at)?);
    }
    let body = args.remove(args.len() - 1);
    Ok(Node::Loop(
        Loop {
            fold,
            range,
            names,
            filter: args.pop(),
            body,
        }
        .into(),
    ))
}

fn variable(arg: Expr) -> Result<Str, Flaw> {
    if let Node::Name(name) = arg.node {
        Ok(name)
    } else {
        flaw(arg.at, "a variable must be a simple name")
    }
}

fn presence(mut call: Call) -> Result<Node, Flaw> {
    let arg = call.args.remove(0);
    match arg.node {
        Node::Select {
            operand,
            field,
            mode: Mode::Plain,
        } => Ok(Node::Select {
            operand,
            field,
            mode: Mode::Test,
        }),
        _ => flaw(arg.at, "has() takes a field, as in has(self.name)"),
    }
}
