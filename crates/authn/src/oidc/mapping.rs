//! Maps the claims of a verified token to a user, and applies the claim and user validation rules.

use skeg_cel::EvalError;
use skeg_cel::identity::Expression;
use skeg_object::users::CREDENTIAL_ID;
use skeg_object::{Map, Str, User, Value, value};

/// The reason why a token's claims do not give a user.
#[derive(Debug, thiserror::Error)]
pub(super) enum MappingError {
    #[error("email not verified")]
    EmailNotVerified,
    #[error("the claim {name} must be {wanted:?}")]
    RequiredClaim { name: String, wanted: String },
    #[error("the user name is empty")]
    EmptyUsername,
    #[error("the {0} is missing, or is not a string")]
    NotAString(&'static str),
    #[error("{0} must be a string or a list of strings")]
    NotStrings(String),
    #[error("the claim {0} is distributed, and Skeg does not fetch such claims")]
    DistributedClaim(String),
    #[error("validation expression '{expression}' failed: {message}")]
    Validation { expression: String, message: String },
    #[error("the expression '{expression}' gives an error: {source}")]
    Evaluation {
        expression: String,
        source: EvalError,
    },
}

/// An issuer's compiled claim mappings and validation rules.
pub(super) struct Mapping {
    /// The source of the user's name.
    pub username: ClaimSource,
    /// The source of the user's groups.
    pub groups: Option<ClaimSource>,
    /// The source of the user's UID.
    pub uid: Option<ClaimSource>,
    /// The key of each extra, with the expression for its values.
    pub extra: Vec<(Str, Expression)>,
    /// The claims that must have a fixed value.
    pub required_claims: Vec<(String, String)>,
    /// The rules that the claims must pass, before the mapping.
    pub claim_rules: Vec<Rule>,
    /// The rules that the mapped user must pass.
    pub user_rules: Vec<Rule>,
}

/// The source of one attribute of the user: a claim, or a CEL expression over the claims.
pub(super) enum ClaimSource {
    Claim { name: String, prefix: String },
    Expression(Expression),
}

/// A validation rule.
pub(super) struct Rule {
    /// The CEL expression, which must evaluate to true.
    pub expression: Expression,
    /// The message to report if it does not.
    pub message: String,
}

impl Mapping {
    /// Validates the claims, and builds the user from them.
    pub(super) fn user(&self, claims: &Value) -> Result<User, MappingError> {
        self.validate_claims(claims)?;
        let user = self.map_claims(claims)?;
        let groups = user.groups.clone();
        let extra = Map::from_iter(user.extra.clone());
        let info = value!({
            "username": (&user.name),
            "uid": (&user.uid),
            "groups": groups,
            "extra": extra,
        });
        for rule in &self.user_rules {
            rule.check(&info)?;
        }
        Ok(user)
    }

    fn validate_claims(&self, claims: &Value) -> Result<(), MappingError> {
        let is_email = matches!(&self.username, ClaimSource::Claim { name, .. } if name == "email");
        let is_unverified = claims
            .get("email_verified")
            .is_some_and(|flag| flag.as_bool() != Some(true));
        if is_email && is_unverified {
            return Err(MappingError::EmailNotVerified);
        }
        for (name, wanted) in &self.required_claims {
            if claims[name.as_str()] != wanted.as_str() {
                return Err(MappingError::RequiredClaim {
                    name: name.clone(),
                    wanted: wanted.clone(),
                });
            }
        }
        for rule in &self.claim_rules {
            rule.check(claims)?;
        }
        Ok(())
    }

    fn map_claims(&self, claims: &Value) -> Result<User, MappingError> {
        let name = self.username.text(claims, "user name")?;
        if name == self.username.prefix() {
            return Err(MappingError::EmptyUsername);
        }
        let mut user = User {
            name,
            ..User::default()
        };
        if let Some(source) = &self.uid {
            user.uid = source.text(claims, "uid")?;
        }
        if let Some(source) = &self.groups {
            user.groups = source.groups(claims)?;
        }
        if let Some(id) = claims["jti"].as_str().filter(|id| !id.is_empty()) {
            user.extra
                .insert(CREDENTIAL_ID.into(), vec![format!("JTI={id}").into()]);
        }
        for (key, expression) in &self.extra {
            let values = texts(&run(expression, claims)?, "", key)?;
            user.extra.insert(key.clone(), values);
        }
        user.extra.retain(|_, values| !values.is_empty());
        Ok(user)
    }
}

impl ClaimSource {
    fn prefix(&self) -> &str {
        match self {
            Self::Claim { prefix, .. } => prefix,
            Self::Expression(_) => "",
        }
    }

    fn value(&self, claims: &Value) -> Result<Value, MappingError> {
        match self {
            Self::Claim { name, .. } => Ok(claims[&**name].clone()),
            Self::Expression(expression) => run(expression, claims),
        }
    }

    fn text(&self, claims: &Value, what: &'static str) -> Result<Str, MappingError> {
        let value = self.value(claims)?;
        let text = value.as_str().ok_or(MappingError::NotAString(what))?;
        Ok([self.prefix(), text].into_iter().collect())
    }

    fn groups(&self, claims: &Value) -> Result<Vec<Str>, MappingError> {
        if let Self::Claim { name, .. } = self
            && claims.get(name).is_none()
            && !claims["_claim_names"][&**name].is_null()
        {
            return Err(MappingError::DistributedClaim(name.clone()));
        }
        texts(&self.value(claims)?, self.prefix(), "the groups")
    }
}

impl Rule {
    fn check(&self, input: &Value) -> Result<(), MappingError> {
        match run(&self.expression, input)? {
            Value::Bool(true) => Ok(()),
            _ => Err(MappingError::Validation {
                expression: self.expression.source.to_string(),
                message: self.message.clone(),
            }),
        }
    }
}

fn run(expression: &Expression, input: &Value) -> Result<Value, MappingError> {
    expression
        .run(input)
        .map_err(|source| MappingError::Evaluation {
            expression: expression.source.to_string(),
            source,
        })
}

/// Converts null, a string or a list of strings to a list, with `prefix` before each. Empty strings
/// are left out.
fn texts(value: &Value, prefix: &str, what: &str) -> Result<Vec<Str>, MappingError> {
    let items = value.as_list().unwrap_or(std::slice::from_ref(value));
    let mut texts = Vec::new();
    for item in items {
        if item.is_null() || *item == "" {
            continue;
        }
        let Some(text) = item.as_str() else {
            return Err(MappingError::NotStrings(what.to_owned()));
        };
        texts.push(Str::from_iter([prefix, text]));
    }
    Ok(texts)
}
