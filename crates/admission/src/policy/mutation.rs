//! The compiled expressions of a MutatingAdmissionPolicy, and how the patch that each of its
//! mutations builds is applied to an object.

use skeg_cel::admission::{self, Purpose, Request};
use skeg_cel::{Authorizer, Budget, Env, Origin, Scope};
use skeg_object::{Status, Value};
use skeg_patch::{ConfigurationError, PatchError};
use skeg_schema::api::admissionregistration::v1::MutatingAdmissionPolicySpec;
use skeg_schema::{Schema, View};

use crate::expression::{Conditions, Expression, ExpressionError};

/// A policy's `matchConditions`, `variables` and `mutations`.
pub(super) struct Mutations {
    env: Env,
    pub conditions: Conditions,
    pub list: Vec<Mutation>,
}

pub(super) struct Mutation {
    expression: Expression,
    is_json_patch: bool,
}

/// Why a mutation was not made.
#[derive(Debug, thiserror::Error)]
pub(super) enum MutationError {
    #[error(transparent)]
    Expression(#[from] ExpressionError),
    #[error("error applying patch: {0}")]
    Configuration(#[from] ConfigurationError),
    #[error("JSON Patch: {0}")]
    JsonPatch(#[from] PatchError),
    /// The request fails, whatever the policy's `failurePolicy` is.
    #[error("{}", .0.message)]
    Fatal(Status),
}

impl From<Status> for MutationError {
    fn from(status: Status) -> Self {
        Self::Fatal(status)
    }
}

impl Mutations {
    pub(super) fn new(spec: MutatingAdmissionPolicySpec<'_>) -> Self {
        let has_params = spec.param_kind().is_set();
        let mut env = admission::policy_env(has_params);
        for variable in spec.variables() {
            // A variable that does not compile fails the expressions that use it.
            let source = variable.expression().get();
            let _ = env.define(variable.name().get(), source, Origin::Stored);
        }
        admission::add_patch_types(&mut env);
        let mut list = Vec::new();
        for mutation in spec.mutations() {
            let is_json_patch = mutation.patch_type() == "JSONPatch";
            let expression = if is_json_patch {
                Expression::new(&env, mutation.json_patch().expression(), Purpose::JsonPatch)
            } else {
                let source = mutation.apply_configuration().expression();
                Expression::new(&env, source, Purpose::ApplyConfiguration)
            };
            list.push(Mutation {
                expression,
                is_json_patch,
            });
        }
        Self {
            env,
            conditions: Conditions::new(spec.match_conditions(), has_params),
            list,
        }
    }

    /// Runs a mutation's expression. The variables are computed anew for each, from the object as
    /// the one before has left it.
    pub(super) fn build_patch(
        &self,
        mutation: &Mutation,
        request: Request<'_>,
        authorizer: &dyn Authorizer,
    ) -> Result<Value, ExpressionError> {
        let mut scope = Scope::new(&self.env, request.inputs()).with_authorizer(authorizer);
        let mut budget = Budget::PER_OBJECT;
        mutation.expression.build(&mut scope, &mut budget)
    }
}

impl Mutation {
    /// Applies the patch that the mutation has built to an object of `schema`.
    pub(super) fn apply(
        &self,
        object: &Value,
        mut patch: Value,
        schema: &Schema,
    ) -> Result<Value, MutationError> {
        if !self.is_json_patch {
            // A configuration cannot change what kind of object it is merged into.
            patch.remove("apiVersion");
            patch.remove("kind");
            return Ok(skeg_patch::merge_configuration(
                object.clone(),
                patch,
                schema,
            )?);
        }
        let mut patched = match skeg_patch::json_patch(object.clone(), patch) {
            // A `test` is how a patch says when it applies.
            Err(PatchError::TestFailed(_)) => return Ok(object.clone()),
            outcome => outcome?,
        };
        if patched.api_version() != object.api_version() || patched.kind() != object.kind() {
            return Err(Status::internal("a JSON patch changed the apiVersion or kind").into());
        }
        let unknown = schema
            .conform_request(&mut patched)
            .map_err(Status::internal)?;
        // A custom resource is pruned in silence, as it is after a webhook.
        if let Some(field) = unknown.first().filter(|_| !schema.is_custom()) {
            let why = format!("strict decoding error: unknown field {:?}", field.as_str());
            return Err(Status::internal(why).into());
        }
        Ok(patched)
    }
}
