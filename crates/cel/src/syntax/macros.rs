//! Expands CEL's macros, which look like calls but are syntax: `has`, and the comprehensions.

use skeg_object::Str;

use super::{Call, Comprehension, Expr, Macro, Node, SelectMode, build};
use crate::error::{Issue, issue};

/// Expands `call` if it is a macro, and otherwise returns it as a call.
pub(super) fn expand(call: Call) -> Result<Node, Issue> {
    let (fold, names) = match (call.member, call.name.as_str(), call.args.len()) {
        (false, "has", 1) => return presence(call),
        (true, "all", count @ (3 | 4)) => (Macro::All, count - 2),
        (true, "exists", count @ (3 | 4)) => (Macro::Exists, count - 2),
        (true, "exists_one", 3) => (Macro::ExistsOne, 1),
        (true, "exists_one" | "existsOne", 4) => (Macro::ExistsOne, 2),
        (true, "map", 3 | 4) | (true, "filter", 3) => (Macro::Collect, 1),
        (true, "transformList", 4 | 5) => (Macro::Collect, 2),
        (true, "transformMap", 4 | 5) => (Macro::TransformMap, 2),
        (true, "transformMapEntry", 4 | 5) => (Macro::TransformMapEntry, 2),
        (true, "sortBy", 3) => (Macro::SortBy, 1),
        (true, "optMap", 3) => (Macro::OptMap, 1),
        (true, "optFlatMap", 3) => (Macro::OptFlatMap, 1),
        _ => return Ok(Node::Call(call.into())),
    };
    let mut args = call.args;
    let range = args.remove(0);
    let names: Vec<_> = args
        .drain(..names)
        .map(variable)
        .collect::<Result<_, _>>()?;
    if names.get(1) == names.first() {
        return issue(
            args[0].at,
            format!("both variables are named '{}'", names[0]),
        );
    }
    if call.name == "filter" {
        args.push(build(Node::Name(names[0].clone()), range.at)?);
    }
    let body = args.remove(args.len() - 1);
    Ok(Node::Comprehension(
        Comprehension {
            fold,
            range,
            names,
            filter: args.pop(),
            body,
        }
        .into(),
    ))
}

fn variable(arg: Expr) -> Result<Str, Issue> {
    if let Node::Name(name) = arg.node {
        Ok(name)
    } else {
        issue(arg.at, "a variable must be a simple name")
    }
}

fn presence(mut call: Call) -> Result<Node, Issue> {
    let arg = call.args.remove(0);
    match arg.node {
        Node::Select {
            operand,
            field,
            mode: SelectMode::Plain,
        } => Ok(Node::Select {
            operand,
            field,
            mode: SelectMode::Test,
        }),
        _ => issue(arg.at, "has() takes a field, as in has(self.name)"),
    }
}
