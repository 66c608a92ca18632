//! Type-checks a call: finds the overloads whose parameters fit its arguments.

use skeg_release::{Feature, Minor};

use super::{Checked, Checker};
use crate::error::issue;
use crate::library::{self, Overload};
use crate::syntax::Call;
use crate::{Origin, Type};

fn instantiate(ty: &Type, unknowns: &[Type]) -> Type {
    match ty {
        Type::Unknown(index) => unknowns[*index].clone(),
        _ => ty.map_parameters(|inner| instantiate(inner, unknowns)),
    }
}

/// Turns a call that was parsed as a method, such as `sets.contains(a, b)`, into the function of
/// that dotted name, if there is one.
fn join_namespace(call: &mut Call) {
    let namespace = call
        .args
        .first()
        .filter(|first| call.member && first.height == 1)
        .and_then(|first| first.qualified_name());
    let name = namespace.map(|namespace| format!("{namespace}.{}", call.name));
    if let Some(name) = name.filter(|name| !library::overloads(name).is_empty()) {
        call.name = name.into();
        call.member = false;
        call.args.remove(0);
    }
}

impl Checker<'_> {
    pub(super) fn call(&mut self, call: &mut Call, at: usize) -> Checked {
        join_namespace(call);
        let mut args = Vec::new();
        for arg in &mut call.args {
            args.push(self.expr(arg)?);
        }
        self.choose(call, &args, at)
    }

    /// Rejects a function that came with the release `since`, if the expression is new and the
    /// previous release does not have the function.
    pub(super) fn check_released(&self, name: &str, since: Minor, at: usize) -> Checked<()> {
        let Origin::New(release) = self.origin else {
            return Ok(());
        };
        let is_for_list_attributes = name == "includes"
            && self.env.is_for_devices
            && release.is_enabled(Feature::DRAListTypeAttributes);
        if release.emulated() > since || is_for_list_attributes {
            return Ok(());
        }
        let next = since.number() + 1;
        issue(
            at,
            format!("'{name}' cannot be used in new expressions before Kubernetes 1.{next}"),
        )
    }

    fn choose(&mut self, call: &mut Call, args: &[Type], at: usize) -> Checked {
        let overloads = library::overloads(&call.name);
        let is_hidden = call.name.starts_with("jsonpatch.") && !self.env.has_patch_types;
        if overloads.is_empty() || is_hidden {
            return issue(at, format!("undeclared reference to '{}'", call.name));
        }
        if let Some(Some(since)) = overloads.iter().map(|overload| overload.since).min() {
            self.check_released(&call.name, since, at)?;
        }
        let mut result = None;
        for overload in overloads {
            if overload.member != call.member || overload.params.len() != args.len() {
                continue;
            }
            if let Some(ty) = self.apply(overload, args) {
                let ty = self.types.resolve(&ty, at)?;
                result = Some(if result.is_none_or(|earlier| earlier == ty) {
                    ty
                } else {
                    Type::Dyn
                });
                call.overloads.push(overload);
            }
        }
        match result {
            Some(ty) => Ok(ty),
            None => {
                let call = library::describe_call(call, args.iter().map(Type::to_string));
                issue(at, format!("found no matching overload for {call}"))
            }
        }
    }

    /// The type of an overload's result, if the arguments fit its parameters.
    fn apply(&mut self, overload: &Overload, args: &[Type]) -> Option<Type> {
        let unknowns = if overload.generic {
            vec![self.types.fresh(), self.types.fresh()]
        } else {
            Vec::new()
        };
        let params: Vec<_> = overload
            .params
            .iter()
            .map(|param| instantiate(param, &unknowns))
            .collect();
        self.types
            .unify_all(args, &params)
            .then(|| instantiate(&overload.result, &unknowns))
    }
}
