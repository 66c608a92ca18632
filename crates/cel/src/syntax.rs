//! The tree of an expression. The parser builds it, and the checker resolves its names and fills in
//! its types.

mod lexer;
mod macros;
mod parser;

pub(crate) use parser::parse;
use skeg_object::{Pattern, PatternSize, Str, Value};

use crate::Type;
use crate::library::Overload;

/// Upstream's limits on the letters in an expression, and on its nesting.
pub(crate) const MAX_LENGTH: usize = 100_000;
pub(crate) const MAX_HEIGHT: usize = 250;

pub(crate) fn is_reserved(word: &str) -> bool {
    "as break const continue else false for function if import in let loop namespace null package return true var void while"
        .split(' ')
        .any(|reserved| reserved == word)
}

/// Whether `word` can name a variable.
pub fn is_identifier(word: &str) -> bool {
    word.starts_with(|first: char| !first.is_ascii_digit())
        && word
            .chars()
            .all(|letter| letter.is_ascii_alphanumeric() || letter == '_')
        && !is_reserved(word)
}

pub(crate) struct Expr {
    pub node: Node,
    /// An offset in the source.
    pub at: usize,
    pub height: usize,
    pub ty: Type,
}

pub(crate) enum Node {
    Literal(Literal),
    /// The checker turns it into one of the next two, or the name of a type.
    Name(Str),
    /// The index of an input.
    Input(usize),
    /// The index of a loop's variable, counted from the outermost.
    Local(usize),
    Select {
        operand: Box<Expr>,
        field: Str,
        mode: Mode,
    },
    /// An operand and a key.
    Index {
        parts: Box<[Expr; 2]>,
        optional: bool,
    },
    Call(Box<Call>),
    /// `||` if one term that is true decides it, and `&&` if one that is false does.
    Logic {
        decisive: bool,
        terms: Vec<Expr>,
    },
    /// A condition and two branches.
    Choice(Box<[Expr; 3]>),
    /// A list of plain literals is built just once, as `constant`.
    List {
        items: Vec<Item>,
        constant: Option<Box<Value>>,
    },
    Map(Vec<(Expr, Item)>),
    Loop(Box<Loop>),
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
pub(crate) enum Mode {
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
    /// Those that the types of the arguments allow.
    pub overloads: Vec<&'static Overload>,
    /// The regular expression, if it is a constant.
    pub pattern: Option<(Pattern, PatternSize)>,
}

/// A macro that binds variables.
pub(crate) struct Loop {
    pub fold: Fold,
    pub range: Expr,
    /// One or two.
    pub names: Vec<Str>,
    pub filter: Option<Expr>,
    pub body: Expr,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Fold {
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

    /// The dotted name that this spells, if it is nothing more.
    pub(crate) fn qualified_name(&self) -> Option<String> {
        match &self.node {
            Node::Name(name) => Some(name.to_string()),
            Node::Select {
                operand,
                field,
                mode: Mode::Plain,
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
            Self::Choice(parts) => parts.iter_mut().collect(),
            Self::List { items, .. } => items.iter_mut().map(|item| &mut item.value).collect(),
            Self::Map(entries) => entries
                .iter_mut()
                .flat_map(|(key, item)| [key, &mut item.value])
                .collect(),
            Self::Loop(each) => [&mut each.range, &mut each.body]
                .into_iter()
                .chain(&mut each.filter)
                .collect(),
        }
    }
}
