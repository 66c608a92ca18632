//! The type checker. It resolves names to inputs and loop variables, infers the type of each node,
//! and picks the overloads of each call.

mod calls;
mod infer;
mod literals;
mod loops;

use infer::Inference;
use skeg_object::Str;

use crate::error::{Issue, issue};
use crate::shape::unescape;
use crate::syntax::{Expr, Item, Literal, Node, SelectMode};
use crate::{Env, Origin, Program, Type};

type Checked<T = Type> = Result<T, Issue>;

/// Checks a parsed expression, whose type must be one of `results` unless that is empty.
pub(crate) fn check(
    mut root: Expr,
    env: &Env,
    origin: Origin,
    results: &[Type],
) -> Checked<Program> {
    let mut checker = Checker {
        env,
        origin,
        types: Inference::default(),
        locals: Vec::new(),
        used: 0,
        pattern_states: 0,
    };
    checker.expr(&mut root)?;
    checker.finish(&mut root, false)?;
    if !results.is_empty() && !results.contains(&root.ty) {
        let wanted: Vec<_> = results.iter().map(Type::to_string).collect();
        return Err(Issue::wrong_result(format!(
            "must evaluate to {} but got {}",
            wanted.join(" or "),
            root.ty
        )));
    }
    Ok(Program {
        root,
        used: checker.used,
        pattern_states: checker.pattern_states,
    })
}

struct Checker<'a> {
    env: &'a Env,
    origin: Origin,
    types: Inference,
    locals: Vec<(Str, Type)>,
    used: u64,
    pattern_states: u64,
}

/// Unwraps an optional type, and says whether it was one.
fn unwrap_optional(ty: Type) -> (Type, bool) {
    if let Type::Optional(inner) = ty {
        ((*inner).clone(), true)
    } else {
        (ty, false)
    }
}

/// The type that other expressions see for one of a policy's `variables`. Types that upstream does
/// not carry over become `dyn`.
fn published(ty: &Type) -> Type {
    match ty {
        Type::Optional(_)
        | Type::Of(_)
        | Type::Object(_)
        | Type::Constructed(_)
        | Type::Opaque(_) => Type::Dyn,
        _ => ty.map_parameters(published),
    }
}

impl Checker<'_> {
    fn expr(&mut self, expr: &mut Expr) -> Checked {
        let at = expr.at;
        let ty = if let Some(ty) = self.name(expr) {
            Ok(ty)
        } else {
            match &mut expr.node {
                Node::Literal(literal) => Ok(literal_type(literal)),
                Node::Name(name) => issue(at, format!("undeclared reference to '{name}'")),
                Node::Input(_) | Node::Local(_) => Ok(expr.ty.clone()),
                Node::Select {
                    operand,
                    field,
                    mode,
                } => self.select(operand, field, *mode, at),
                Node::Index { parts, optional } => self.index(parts, *optional, at),
                Node::Call(call) => self.call(call, at),
                Node::Logic { terms, .. } => self.conditions(terms),
                Node::Conditional(parts) => self.conditional(parts, at),
                Node::List { items, .. } => self.list(items),
                Node::Map(entries) => self.map(entries),
                Node::Object { type_name, fields } => self.object(type_name, fields, at),
                Node::Comprehension(comprehension) => self.fold(comprehension, at),
            }
        };
        expr.ty = self.types.resolve(&ty?, at)?;
        Ok(expr.ty.clone())
    }

    /// Resolves `expr` if it names a variable or a type. Some names have dots in them, such as
    /// `google.protobuf.Duration`.
    fn name(&mut self, expr: &mut Expr) -> Option<Type> {
        if expr.height > 3 {
            return None;
        }
        let name = expr.qualified_name()?;
        let (node, ty) = if let Some(index) = self.locals.iter().rposition(|local| local.0 == name)
        {
            (Node::Local(index), self.locals[index].1.clone())
        } else if let Some(index) = self.env.inputs.iter().position(|input| input.0 == name) {
            self.used |= 1 << index;
            (Node::Input(index), self.env.inputs[index].1.clone()?)
        } else {
            let named = Type::named(&name)?;
            (
                Node::Literal(Literal::Type(named.name())),
                Type::Of(named.into()),
            )
        };
        expr.node = node;
        Some(ty)
    }

    fn expect(&mut self, expr: &mut Expr, wanted: &Type) -> Checked<()> {
        let found = self.expr(expr)?;
        if self.types.unify(&found, wanted) {
            Ok(())
        } else {
            issue(expr.at, format!("expected {wanted}, found {found}"))
        }
    }

    fn conditions(&mut self, terms: &mut [Expr]) -> Checked {
        for term in terms {
            self.expect(term, &Type::Bool)?;
        }
        Ok(Type::Bool)
    }

    fn select(&mut self, operand: &mut Expr, field: &str, mode: SelectMode, at: usize) -> Checked {
        let (parent, optional) = unwrap_optional(self.expr(operand)?);
        let found = match &parent {
            Type::Map(pair) => Some(pair[1].clone()),
            Type::Object(shape) => shape.field(field).and_then(|field| field.ty()),
            Type::Constructed(name) => constructed_field(name, field),
            Type::Dyn | Type::Unknown(_) => {
                self.types.unify(&Type::Dyn, &parent).then_some(Type::Dyn)
            }
            ty if *ty == Type::VARIABLES => unescape(field)
                .and_then(|name| self.env.variables.get(&*name))
                .map(|program| {
                    program
                        .as_ref()
                        .map_or(Type::Dyn, |program| published(&program.root.ty))
                }),
            _ => return issue(at, format!("a value of type {parent} has no fields")),
        };
        match found {
            None => issue(at, format!("undefined field '{field}'")),
            Some(_) if mode == SelectMode::Test => Ok(Type::Bool),
            Some(ty) => Ok(if optional || mode == SelectMode::Optional {
                Type::optional(ty)
            } else {
                ty
            }),
        }
    }

    fn index(&mut self, [operand, key]: &mut [Expr; 2], optional: bool, at: usize) -> Checked {
        let (parent, inherited) = unwrap_optional(self.expr(operand)?);
        let (wanted, element) = match &parent {
            Type::List(item) => (&Type::Int, &**item),
            Type::Map(pair) => (&pair[0], &pair[1]),
            Type::Dyn | Type::Unknown(_) if !inherited => return self.expr(key).map(|_| Type::Dyn),
            Type::Dyn | Type::Unknown(_) => (&Type::Dyn, &Type::Dyn),
            _ => return issue(at, format!("a value of type {parent} cannot be indexed")),
        };
        self.expect(key, wanted)?;
        Ok(if optional || inherited {
            Type::optional(element.clone())
        } else {
            element.clone()
        })
    }

    fn conditional(&mut self, [condition, yes, no]: &mut [Expr; 3], at: usize) -> Checked {
        self.expect(condition, &Type::Bool)?;
        let yes = self.expr(yes)?;
        let no = self.expr(no)?;
        let both = self.types.fresh();
        if self.types.unify(&yes, &both) && self.types.unify(&no, &both) {
            Ok(both)
        } else {
            issue(
                at,
                format!("the branches have different types: {yes} and {no}"),
            )
        }
    }

    fn item(&mut self, item: &mut Item) -> Checked {
        match self.expr(&mut item.value)? {
            Type::Optional(inner) if item.optional => Ok((*inner).clone()),
            ty if item.optional && ty != Type::Dyn => {
                issue(item.value.at, format!("expected an optional, found {ty}"))
            }
            ty => Ok(ty),
        }
    }

    fn list(&mut self, items: &mut [Item]) -> Checked {
        let types = items
            .iter_mut()
            .map(|item| self.item(item))
            .collect::<Checked<_>>()?;
        Ok(Type::list(self.types.join(types)))
    }

    fn map(&mut self, entries: &mut [(Expr, Item)]) -> Checked {
        let pairs = entries
            .iter_mut()
            .map(|(key, item)| Ok((self.expr(key)?, self.item(item)?)));
        let (keys, values) = pairs.collect::<Checked<_>>()?;
        Ok(Type::map(self.types.join(keys), self.types.join(values)))
    }

    fn object(&mut self, type_name: &str, fields: &mut [(Expr, Item)], at: usize) -> Checked {
        let root = type_name.split('.').next();
        let is_known = type_name == Type::JSON_PATCH || root == Some(Type::OBJECT);
        if !self.env.has_patch_types || !is_known {
            return issue(at, format!("undeclared reference to '{type_name}'"));
        }
        for (name, item) in fields {
            let field = name.text().unwrap_or_default();
            let Some(wanted) = constructed_field(type_name, field) else {
                return issue(name.at, format!("undefined field '{field}'"));
            };
            let found = self.item(item)?;
            if !self.types.unify(&found, &wanted) {
                return issue(item.value.at, format!("expected {wanted}, found {found}"));
            }
        }
        Ok(Type::Constructed(type_name.into()))
    }
}

/// The type of a field of a `JSONPatch`, or of an `Object`. That may have any field, since only the
/// request tells its kind.
fn constructed_field(type_name: &str, field: &str) -> Option<Type> {
    match (type_name, field) {
        (Type::JSON_PATCH, "op" | "path" | "from") => Some(Type::String),
        (Type::JSON_PATCH, "value") => Some(Type::Dyn),
        (Type::JSON_PATCH, _) => None,
        _ => Some(Type::Dyn),
    }
}

fn literal_type(literal: &Literal) -> Type {
    match literal {
        Literal::Null => Type::Null,
        Literal::Bool(_) => Type::Bool,
        Literal::Int(_) => Type::Int,
        Literal::Uint(_) => Type::Uint,
        Literal::Double(_) => Type::Double,
        Literal::Str(_) => Type::String,
        Literal::Bytes(_) => Type::Bytes,
        Literal::Type(_) => Type::Of(Type::Dyn.into()),
    }
}
