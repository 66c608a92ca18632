//! The abstract syntax tree of an expression. The parser builds it, and the checker resolves its
//! names and fills in its types.

mod lexer;
mod macros;
mod parser;

pub(crate) use parser::parse;
use skeg_object::{Pattern, PatternSize, Str, Value};

use crate::Type;
use crate::error::{Issue, issue};
use crate::library::Overload;

/// Upstream's limits on the characters in an expression, and on its nesting.
pub(crate) const MAX_LENGTH: usize = 100_000;
pub(crate) const MAX_HEIGHT: usize = 250;

pub(crate) struct Expr {
    pub node: Node,
    /// The byte offset in the source, for errors.
    pub at: usize,
    /// The number of levels in this subtree.
    pub height: usize,
    pub ty: Type,
}

pub(crate) enum Node {
    Literal(Literal),
    /// An identifier. The checker replaces it by an input, a local variable or the literal of a
    /// type.
    Name(Str),
    /// The index of an input.
    Input(usize),
    /// The index of a comprehension's variable, counted from the outermost.
    Local(usize),
    Select {
        operand: Box<Expr>,
        field: Str,
        mode: SelectMode,
    },
    /// An operand and a key.
    Index {
        parts: Box<[Expr; 2]>,
        optional: bool,
    },
    Call(Box<Call>),
    /// A run of `||` if `decisive` is true, or of `&&` if it is false. One term with that value
    /// decides the result.
    Logic {
        decisive: bool,
        terms: Vec<Expr>,
    },
    /// `condition ? yes : no`.
    Conditional(Box<[Expr; 3]>),
    /// A list literal. If its items are all plain literals, it is built only once, as `constant`.
    List {
        items: Vec<Item>,
        constant: Option<Box<Value>>,
    },
    Map(Vec<(Expr, Item)>),
    /// An object literal, such as `Object.spec{replicas: 1}`. Each key is a string literal.
    Object {
        type_name: Str,
        fields: Vec<(Expr, Item)>,
    },
    Comprehension(Box<Comprehension>),
}

pub(crate) enum Literal {
    Null,
    Bool(bool),
    Int(i64),
    Uint(u64),
    Double(f64),
    Str(Str),
    Bytes(Vec<u8>),
    Type(&'static str),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum SelectMode {
    /// `a.b`
    Plain,
    /// `a.?b`
    Optional,
    /// `has(a.b)`
    Test,
}

/// An item of a list or a value in a map. One that is `optional` is left out if it has no value.
pub(crate) struct Item {
    pub value: Expr,
    pub optional: bool,
}

/// A call of a function or an operator.
pub(crate) struct Call {
    pub name: Str,
    /// Whether the first argument was written before the name.
    pub member: bool,
    pub args: Vec<Expr>,
    /// The overloads that fit the types of the arguments. The evaluator picks one by their values.
    pub overloads: Vec<&'static Overload>,
    /// The regular expression, if it is a constant.
    pub pattern: Option<(Pattern, PatternSize)>,
}

/// A macro that binds variables, such as `range.all(name, body)`.
pub(crate) struct Comprehension {
    pub fold: Macro,
    pub range: Expr,
    /// The names of its one or two variables.
    pub names: Vec<Str>,
    pub filter: Option<Expr>,
    pub body: Expr,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Macro {
    All,
    Exists,
    ExistsOne,
    /// `map`, `filter` and `transformList`.
    Collect,
    TransformMap,
    TransformMapEntry,
    SortBy,
    OptMap,
    OptFlatMap,
}

/// Makes an expression of a node, unless that would nest too deeply.
fn build(mut node: Node, at: usize) -> Result<Expr, Issue> {
    let height = 1 + node
        .children()
        .iter()
        .map(|child| child.height)
        .max()
        .unwrap_or(0);
    if height > MAX_HEIGHT {
        too_deep(at)
    } else {
        Ok(Expr {
            node,
            at,
            height,
            ty: Type::Dyn,
        })
    }
}

fn too_deep<T>(at: usize) -> Result<T, Issue> {
    issue(
        at,
        format!("the expression is nested more than {MAX_HEIGHT} deep"),
    )
}

impl Expr {
    pub(crate) fn literal(&self) -> Option<&Literal> {
        if let Node::Literal(literal) = &self.node {
            Some(literal)
        } else {
            None
        }
    }

    pub(crate) fn text(&self) -> Option<&str> {
        if let Literal::Str(text) = self.literal()? {
            Some(text)
        } else {
            None
        }
    }

    /// The dotted name that the expression spells, such as `a.b.c`, if it is nothing else.
    pub(crate) fn qualified_name(&self) -> Option<String> {
        match &self.node {
            Node::Name(name) => Some(name.to_string()),
            Node::Select {
                operand,
                field,
                mode: SelectMode::Plain,
            } => Some(operand.qualified_name()? + "." + field),
            _ => None,
        }
    }
}

impl Node {
    pub(crate) fn children(&mut self) -> Vec<&mut Expr> {
        match self {
            Self::Literal(_) | Self::Name(_) | Self::Input(_) | Self::Local(_) => Vec::new(),
            Self::Select { operand, .. } => vec![operand],
            Self::Index { parts, .. } => parts.iter_mut().collect(),
            Self::Call(call) => call.args.iter_mut().collect(),
            Self::Logic { terms, .. } => terms.iter_mut().collect(),
            Self::Conditional(parts) => parts.iter_mut().collect(),
            Self::List { items, .. } => items.iter_mut().map(|item| &mut item.value).collect(),
            Self::Map(entries)
            | Self::Object {
                fields: entries, ..
            } => entries
                .iter_mut()
                .flat_map(|(key, item)| [key, &mut item.value])
                .collect(),
            Self::Comprehension(comprehension) => {
                [&mut comprehension.range, &mut comprehension.body]
                    .into_iter()
                    .chain(&mut comprehension.filter)
                    .collect()
            }
        }
    }
}
