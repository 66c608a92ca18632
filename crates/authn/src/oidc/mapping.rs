//! Maps the claims of a verified token to a user, and applies the claim and user validation rules.

use skeg_cel::identity::Expression;
use skeg_object::users::CREDENTIAL_ID;
use skeg_object::{Map, Str, User, Value, value};

/// An issuer's compiled claim mappings and validation rules.
pub(super) struct Mapping {
    /// The source of the user's name.
    pub username: Pick,
    /// The source of the user's groups.
    pub groups: Option<Pick>,
    /// The source of the user's UID.
    pub uid: Option<Pick>,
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
pub(super) enum Pick {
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
    pub(super) fn user(&self, claims: &Value) -> Result<User, String> {
        let is_email = matches!(&self.username, Pick::Claim { name, .. } if name == "email");
        if is_email
            && claims
                .get("email_verified")
                .is_some_and(|flag| flag.as_bool() != Some(true))
        {
            return Err("email not verified".to_owned());
        }
        if let Some((name, wanted)) = self
            .required_claims
            .iter()
            .find(|(name, it)| claims[&**name] != it.as_str())
        {
            return Err(format!("the claim {name} must be {wanted:?}"));
        }
        for rule in self.claim_rules.iter() {
            rule.check(claims)?;
        }

        let name = self.username.text(claims, "user name")?;
        if name == self.username.prefix() {
            return Err("the user name is empty".to_owned());
        }
        let mut user = User {
            name,
            ..User::default()
        };
        user.uid = self
            .uid
            .as_ref()
            .map(|uid| uid.text(claims, "uid"))
            .transpose()?
            .unwrap_or_default();
        user.groups = self
            .groups
            .as_ref()
            .map(|groups| groups.groups(claims))
            .transpose()?
            .unwrap_or_default();
        if let Some(id) = claims["jti"].as_str().filter(|id| !id.is_empty()) {
            user.extra
                .insert(CREDENTIAL_ID.into(), vec![format!("JTI={id}").into()]);
        }
        for (key, expression) in &self.extra {
            user.extra
                .insert(key.clone(), texts(&run(expression, claims)?, "", key)?);
        }
        user.extra.retain(|_, values| !values.is_empty());

        let groups = user.groups.clone();
        let extra = Map::from_iter(user.extra.clone());
        let info = value!({"username": (&user.name), "uid": (&user.uid), "groups": groups, "extra": extra});
        for rule in self.user_rules.iter() {
            rule.check(&info)?;
        }
        Ok(user)
    }
}

impl Pick {
    fn prefix(&self) -> &str {
        if let Self::Claim { prefix, .. } = self {
            prefix
        } else {
            ""
        }
    }

    fn value(&self, claims: &Value) -> Result<Value, String> {
        match self {
            Self::Claim { name, .. } => Ok(claims[&**name].clone()),
            Self::Expression(expression) => run(expression, claims),
        }
    }

    fn text(&self, claims: &Value, what: &str) -> Result<Str, String> {
        let value = self.value(claims)?;
        let text = value
            .as_str()
            .ok_or_else(|| format!("the {what} is missing, or is not a string"))?;
        Ok([self.prefix(), text].into_iter().collect())
    }

    fn groups(&self, claims: &Value) -> Result<Vec<Str>, String> {
        if let Self::Claim { name, .. } = self
            && claims.get(name).is_none()
            && !claims["_claim_names"][&**name].is_null()
        {
            return Err(format!(
                "the claim {name} is distributed, and Skeg does not fetch such claims"
            ));
        }
        texts(&self.value(claims)?, self.prefix(), "the groups")
    }
}

impl Rule {
    fn check(&self, input: &Value) -> Result<(), String> {
        match run(&self.expression, input)? {
            Value::Bool(true) => Ok(()),
            _ => Err(format!(
                "validation expression '{}' failed: {}",
                self.expression.source, self.message
            )),
        }
    }
}

fn run(expression: &Expression, input: &Value) -> Result<Value, String> {
    expression.run(input).map_err(|why| {
        format!(
            "the expression '{}' gives an error: {why}",
            expression.source
        )
    })
}

/// Converts null, a string or a list of strings to a list, with `prefix` before each. Empty strings
/// are left out.
fn texts(value: &Value, prefix: &str, what: &str) -> Result<Vec<Str>, String> {
    let items = value.as_list().unwrap_or(std::slice::from_ref(value));
    let items = items.iter().filter(|item| !item.is_null() && **item != "");
    let texts: Option<_> = items
        .map(|item| Some(Str::from_iter([prefix, item.as_str()?])))
        .collect();
    texts.ok_or_else(|| format!("{what} must be a string or a list of strings"))
}
