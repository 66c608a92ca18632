//! The table of all functions and operators. Each module below declares its overloads, with a
//! signature, a [`Cost`] and an implementation. The checker looks them up by name in [`overloads`].

pub(crate) mod authorizer;
pub(crate) mod conversions;
mod json_patch;
pub(crate) mod lists;
mod named_formats;
mod network;
mod operators;
mod optionals;
mod quantity;
pub(crate) mod regex;
mod semver;
mod strings;
pub(crate) mod template;
mod time;
mod url;

use std::collections::HashMap;
use std::sync::LazyLock;

use skeg_release::Minor;

use crate::cost::Cost;
use crate::error::EvalResult;
use crate::syntax::Call;
use crate::value::{List, Stage, Val};
use crate::{Authorizer, Budget, Type};

pub(crate) const MAX_ARGUMENTS: usize = 4;

/// The types that have an order.
const ORDERED: [&str; 8] = [
    "int",
    "uint",
    "double",
    "bool",
    "duration",
    "timestamp",
    "string",
    "bytes",
];

type Run = for<'a> fn(&mut Invocation<'_, 'a>) -> EvalResult<Val<'a>>;

/// One signature of a function.
pub(crate) struct Overload {
    /// Whether it is called as a method, on its first parameter.
    pub member: bool,
    pub params: Vec<Type>,
    pub result: Type,
    /// Whether the signature has type parameters.
    pub generic: bool,
    /// The release that added it, unless it is older than all that Skeg can be.
    pub since: Option<Minor>,
    pub cost: Cost,
    pub run: Run,
}

/// A call that is running. Its arguments fit the overload's parameters.
pub(crate) struct Invocation<'c, 'a> {
    pub call: &'a Call,
    pub args: &'c [Val<'a>],
    pub budget: &'c mut Budget,
    pub patterns: &'c mut regex::PatternCache,
    pub authorizer: Option<&'a dyn Authorizer>,
}

impl<'c, 'a> Invocation<'c, 'a> {
    fn name(&self) -> &'a str {
        &self.call.name
    }

    /// The string argument at `index`, or `""` if there is none.
    fn text(&self, index: usize) -> &'c str {
        self.args.get(index).map_or("", Val::text)
    }

    fn int(&self, index: usize) -> Option<i64> {
        if let Val::Int(number) = self.args.get(index)? {
            Some(*number)
        } else {
            None
        }
    }

    fn list(&self, index: usize) -> List<'a> {
        if let Val::List(list) = &self.args[index] {
            list.clone()
        } else {
            List::EMPTY
        }
    }

    fn string(&mut self, text: &str) -> EvalResult<Val<'a>> {
        Val::string(text, self.budget)
    }

    fn strings<T: AsRef<str>>(
        &mut self,
        texts: impl IntoIterator<Item = T>,
    ) -> EvalResult<Val<'a>> {
        let items: Vec<_> = texts
            .into_iter()
            .map(|text| self.string(text.as_ref()))
            .collect::<EvalResult<_>>()?;
        List::build(items.into_iter().map(Ok), self.budget)
    }
}

#[derive(Default)]
struct Library {
    functions: HashMap<String, Vec<Overload>>,
    /// The release that brought the overloads that are being added.
    since: Option<Minor>,
}

impl Library {
    /// Adds an overload for each of the names in a signature such as `.min|max(list<int>) int`.
    ///
    /// A leading dot makes the first parameter a receiver. `A` and `B` stand for any type.
    fn add(&mut self, signature: &str, cost: Cost, run: Run) {
        let (names, types) = signature
            .split_once('(')
            .expect("a signature has parameters");
        let words = types
            .split(|character: char| !character.is_ascii_alphanumeric())
            .filter(|word| !word.is_empty());
        let generic = words.clone().any(|word| word.len() == 1);
        let mut words = words;
        let mut params: Vec<_> = std::iter::from_fn(|| parse_type(&mut words)).collect();
        let result = params.pop().expect("a signature has a result");
        for name in names.trim_start_matches('.').split('|') {
            let member = names.starts_with('.');
            let params = params.clone();
            let result = result.clone();
            let overload = Overload {
                member,
                params,
                result,
                generic,
                since: self.since,
                cost,
                run,
            };
            self.functions
                .entry(name.to_owned())
                .or_default()
                .push(overload);
        }
    }

    /// Adds a signature once for each of `types`, which takes the place of `$`.
    fn add_each(&mut self, types: &[&str], signature: &str, cost: Cost, run: Run) {
        for ty in types.iter() {
            self.add(&signature.replace('$', ty), cost, run);
        }
    }
}

fn parse_type<'s>(words: &mut impl Iterator<Item = &'s str>) -> Option<Type> {
    Some(match words.next()? {
        "A" => Type::Unknown(0),
        "B" => Type::Unknown(1),
        "dyn" => Type::Dyn,
        "list" => Type::list(parse_type(words)?),
        "map" => Type::map(parse_type(words)?, parse_type(words)?),
        "optional" => Type::optional(parse_type(words)?),
        "type" => Type::Of(parse_type(words)?.into()),
        "duration" => Type::Duration,
        "timestamp" => Type::Timestamp,
        word => Type::named(word).unwrap_or_else(|| {
            let named = |name: &&str| name.rsplit('.').next() == Some(word);
            Type::Opaque(
                OPAQUE_TYPES
                    .into_iter()
                    .find(named)
                    .expect("a signature names known types"),
            )
        }),
    })
}

const OPAQUE_TYPES: [&str; 11] = [
    "kubernetes.URL",
    "kubernetes.Quantity",
    "kubernetes.NamedFormat",
    "kubernetes.Semver",
    "net.IP",
    "net.CIDR",
    Stage::User.type_name(),
    Stage::Path.type_name(),
    Stage::Group.type_name(),
    Stage::Resource.type_name(),
    Stage::DECISION,
];

/// The overloads of the function or operator `name`. There are none if it does not exist.
pub(crate) fn overloads(name: &str) -> &'static [Overload] {
    static LIBRARY: LazyLock<Library> = LazyLock::new(|| {
        let mut library = Library::default();
        for declare in [
            operators::declare,
            conversions::declare,
            optionals::declare,
            time::declare,
            strings::declare,
            template::declare,
            regex::declare,
            lists::declare,
            url::declare,
            quantity::declare,
            network::declare,
            named_formats::declare,
            semver::declare,
            authorizer::declare,
            json_patch::declare,
        ] {
            declare(&mut library);
        }
        library.since = Some(Minor::V1_34);
        lists::declare_extension(&mut library);
        library.since = Some(Minor::V1_37);
        lists::declare_includes(&mut library);
        library
    });
    LIBRARY.functions.get(name).map_or(&[], Vec::as_slice)
}

/// Describes a call whose argument `types` fit no overload, as in `'_>_' applied to '(int, string)'`.
/// CEL writes an operator with `_` for each operand.
pub(crate) fn describe_call(call: &Call, mut types: impl Iterator<Item = String>) -> String {
    let name = match (&*call.name, call.args.len()) {
        ("in", _) => "@in".to_owned(),
        (name, _) if name.starts_with(char::is_alphabetic) => name.to_owned(),
        (sign, 1) => format!("{sign}_"),
        (sign, _) => format!("_{sign}_"),
    };
    let receiver = if call.member {
        types.next().unwrap_or_default() + "."
    } else {
        String::new()
    };
    let arguments = types.collect::<Vec<_>>().join(", ");
    format!("'{name}' applied to '{receiver}({arguments})'")
}
