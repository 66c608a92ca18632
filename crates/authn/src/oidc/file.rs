//! Parses and validates an AuthenticationConfiguration, and builds its issuers. The `--oidc-*`
//! flags are converted to one such issuer here too.

use std::sync::Arc;

use serde::Deserialize;
use skeg_cel::identity::{Expression, Variable};
use skeg_egress::HttpsClient;
use skeg_object::url::Url;
use skeg_object::{Str, names};
use skeg_pki::config_file;
use skeg_pki::config_file::{ConfigError, at, each, ensure, ensure_distinct, within};

use super::keys::KeySet;
use super::mapping::{ClaimSource, Mapping, Rule};
use super::{Configuration, Issuer, OidcSettings, SIGNING_ALGORITHMS};
use crate::Anonymous;

const MAX_ISSUERS: usize = 64;

/// The content of an AuthenticationConfiguration.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct File {
    jwt: Vec<JwtAuthenticator>,
    anonymous: Option<AnonymousSection>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct AnonymousSection {
    enabled: bool,
    conditions: Vec<AnonymousPath>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct AnonymousPath {
    path: String,
}

/// One entry of `jwt`, which upstream calls a JWTAuthenticator.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct JwtAuthenticator {
    issuer: IssuerConfig,
    claim_validation_rules: Vec<ClaimRule>,
    claim_mappings: Mappings,
    user_validation_rules: Vec<UserRule>,
}

/// The `issuer` section of an entry.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct IssuerConfig {
    url: String,
    #[serde(rename = "discoveryURL")]
    discovery_url: String,
    certificate_authority: String,
    audiences: Vec<String>,
    audience_match_policy: String,
    egress_selector_type: String,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct ClaimRule {
    claim: String,
    required_value: String,
    expression: String,
    message: String,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct UserRule {
    expression: String,
    message: String,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Mappings {
    username: PrefixedClaimOrExpression,
    groups: PrefixedClaimOrExpression,
    uid: PrefixedClaimOrExpression,
    extra: Vec<Extra>,
}

/// The source of one attribute of the user: either a claim with a prefix, or a CEL expression.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct PrefixedClaimOrExpression {
    claim: String,
    prefix: Option<String>,
    expression: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Extra {
    key: String,
    value_expression: String,
}

/// Parses the file's text. `service_account_issuers` lists the issuers of service account tokens.
pub(super) fn read(
    text: &str,
    service_account_issuers: &[String],
) -> Result<Configuration, ConfigError> {
    let File { jwt, anonymous } = config_file::parse(
        text,
        "AuthenticationConfiguration",
        config_file::API_VERSIONS,
    )?;
    ensure(jwt.len() <= MAX_ISSUERS, "jwt", "there may be at most 64")?;
    ensure_distinct("jwt", jwt.iter().map(|jwt| &jwt.issuer.url))?;
    ensure_distinct("jwt", jwt.iter().map(|jwt| &jwt.issuer.discovery_url))?;
    Ok(Configuration {
        issuers: each("jwt", &jwt, |jwt| jwt.build(service_account_issuers))?,
        anonymous: anonymous.map(AnonymousSection::build).transpose()?,
    })
}

impl AnonymousSection {
    fn build(self) -> Result<Anonymous, ConfigError> {
        if self.enabled && self.conditions.is_empty() {
            return Ok(Anonymous::Anywhere);
        }
        ensure(
            self.enabled || self.conditions.is_empty(),
            "anonymous.conditions",
            "they need enabled: true",
        )?;
        let paths = self.conditions.into_iter().map(|condition| condition.path);
        Ok(Anonymous::At(paths.collect()))
    }
}

/// Builds the issuer that the flags describe. `roots` is the content of the CA file, if there is
/// one.
pub(super) fn issuer_of_flags(
    flags: &OidcSettings,
    roots: Option<&String>,
    service_account_issuers: &[String],
) -> Result<Issuer, ConfigError> {
    let prefix = match flags.username_prefix.as_deref() {
        None if flags.username_claim != "email" => format!("{}#", flags.issuer_url),
        None | Some("-") => String::new(),
        Some(prefix) => prefix.to_owned(),
    };
    let groups = |name| ClaimSource::Claim {
        name,
        prefix: flags.groups_prefix.clone().unwrap_or_default(),
    };
    let mapping = Mapping {
        username: ClaimSource::Claim {
            name: flags.username_claim.clone(),
            prefix,
        },
        groups: flags.groups_claim.clone().map(groups),
        uid: None,
        extra: Vec::new(),
        required_claims: flags.required_claims.clone(),
        claim_rules: Vec::new(),
        user_rules: Vec::new(),
    };
    let issuer = IssuerConfig {
        url: flags.issuer_url.clone(),
        // The newline makes an empty CA file an error. An empty string would select the system's
        // roots.
        certificate_authority: roots.map(|pem| format!("{pem}\n")).unwrap_or_default(),
        audiences: vec![flags.client_id.clone()],
        ..IssuerConfig::default()
    };
    Ok(Issuer {
        algorithms: flags.signing_algorithms.clone(),
        ..issuer.build(mapping, service_account_issuers)?
    })
}

impl JwtAuthenticator {
    fn build(&self, service_account_issuers: &[String]) -> Result<Issuer, ConfigError> {
        let claim_rules = &self.claim_validation_rules;
        let user_rules = &self.user_validation_rules;
        ensure_distinct(
            "claimValidationRules",
            claim_rules.iter().map(|rule| &rule.claim),
        )?;
        ensure_distinct(
            "claimValidationRules",
            claim_rules.iter().map(|rule| &rule.expression),
        )?;
        ensure_distinct(
            "userValidationRules",
            user_rules.iter().map(|rule| &rule.expression),
        )?;
        let Mappings {
            username,
            groups,
            uid,
            extra,
        } = &self.claim_mappings;
        ensure_distinct("claimMappings.extra", extra.iter().map(|extra| &extra.key))?;
        self.check_email()?;

        let username = username
            .compile(true)
            .map_err(within("claimMappings.username"))?
            .ok_or("it needs a claim or an expression")
            .map_err(at("claimMappings.username"))?;
        let required = claim_rules.iter().filter(|rule| !rule.claim.is_empty());
        let required_claims =
            required.map(|rule| (rule.claim.clone(), rule.required_value.clone()));
        let mapping = Mapping {
            username,
            groups: groups
                .compile(true)
                .map_err(within("claimMappings.groups"))?,
            uid: uid.compile(false).map_err(within("claimMappings.uid"))?,
            extra: each("claimMappings.extra", extra, Extra::build)?,
            required_claims: required_claims.collect(),
            claim_rules: each("claimValidationRules", claim_rules, ClaimRule::build)?
                .into_iter()
                .flatten()
                .collect(),
            user_rules: each("userValidationRules", user_rules, UserRule::build)?,
        };
        self.issuer
            .build(mapping, service_account_issuers)
            .map_err(within("issuer"))
    }

    /// Requires that a user name taken from `claims.email` goes with a use of
    /// `claims.email_verified`. At some issuers, anyone can claim any address.
    fn check_email(&self) -> Result<(), ConfigError> {
        let username = &self.claim_mappings.username.expression;
        let extra = self.claim_mappings.extra.iter();
        let rules = self.claim_validation_rules.iter();
        let mut expressions = extra
            .map(|extra| &extra.value_expression)
            .chain(rules.map(|rule| &rule.expression))
            .chain([username]);
        let is_safe = !selects(username, "email")
            || expressions.any(|source| selects(source, "email_verified"));
        ensure(
            is_safe,
            "claimMappings.username.expression",
            "with claims.email, claims.email_verified must be used too",
        )
    }
}

/// Whether a CEL expression's text reads `claims.NAME` or `claims.?NAME` for this claim.
fn selects(source: &str, claim: &str) -> bool {
    let words = source.split(|letter: char| !letter.is_alphanumeric() && !"_.?".contains(letter));
    let mut fields = words.filter_map(|word| word.trim_start_matches('?').strip_prefix("claims."));
    fields.any(|fields| fields.trim_start_matches('?').split(['.', '?']).next() == Some(claim))
}

impl IssuerConfig {
    fn build(
        &self,
        mapping: Mapping,
        service_account_issuers: &[String],
    ) -> Result<Issuer, ConfigError> {
        let Self {
            url,
            audiences,
            audience_match_policy: policy,
            ..
        } = self;
        let base = url.trim_end_matches('/');
        let discovery_url = match self.discovery_url.as_str() {
            "" => format!("{base}/.well-known/openid-configuration"),
            given => given.to_owned(),
        };
        for (field, text) in [("url", url), ("discoveryURL", &discovery_url)] {
            let is_plain = Url::parse(text).is_some_and(|url| {
                url.scheme == "https"
                    && !url.has_user
                    && url.query.is_empty()
                    && url.fragment.is_empty()
            });
            ensure(
                is_plain,
                field,
                "must be an https URL without a user, a query or a fragment",
            )?;
        }
        ensure(
            !service_account_issuers.contains(url),
            "url",
            "is also an issuer of service account tokens",
        )?;
        ensure(
            discovery_url.trim_end_matches('/') != base,
            "discoveryURL",
            "must differ from url",
        )?;
        ensure(
            !audiences.is_empty() && !audiences.contains(&String::new()),
            "audiences",
            "none may be missing or empty",
        )?;
        ensure_distinct("audiences", audiences)?;
        let has_policy = policy == "MatchAny" || (policy.is_empty() && audiences.len() == 1);
        ensure(has_policy, "audienceMatchPolicy", "must be MatchAny")?;
        ensure(
            self.egress_selector_type.is_empty(),
            "egressSelectorType",
            "Skeg has no egress selector",
        )?;
        let client = HttpsClient::trusting(self.certificate_authority.as_bytes())
            .map_err(at("certificateAuthority"))?;
        Ok(Issuer {
            url: url.clone(),
            audiences: audiences.clone(),
            algorithms: SIGNING_ALGORITHMS.map(String::from).into(),
            keys: Arc::new(KeySet::new(url.clone(), discovery_url, client)),
            mapping,
        })
    }
}

impl PrefixedClaimOrExpression {
    /// Compiles the source, or returns `None` if it is unset. With `takes_prefix`, a claim must
    /// come with a prefix.
    fn compile(&self, takes_prefix: bool) -> Result<Option<ClaimSource>, ConfigError> {
        let Self {
            claim,
            prefix,
            expression,
        } = self;
        ensure(
            claim.is_empty() || expression.is_empty(),
            "claim",
            "cannot be set beside an expression",
        )?;
        if claim.is_empty() && expression.is_empty() {
            return Ok(None);
        }
        let needs_prefix = takes_prefix && !claim.is_empty();
        let rule = if needs_prefix {
            "is required with a claim, though it may be empty"
        } else {
            "cannot be set here"
        };
        ensure(prefix.is_some() == needs_prefix, "prefix", rule)?;
        Ok(Some(match expression.as_str() {
            "" => ClaimSource::Claim {
                name: claim.clone(),
                prefix: prefix.clone().unwrap_or_default(),
            },
            source => {
                ClaimSource::Expression(Expression::mapping(source).map_err(at("expression"))?)
            }
        }))
    }
}

impl ClaimRule {
    /// Compiles the rule's expression. Returns `None` for a rule that only requires a claim's
    /// value.
    fn build(&self) -> Result<Option<Rule>, ConfigError> {
        let Self {
            claim,
            required_value,
            expression,
            message,
        } = self;
        ensure(
            claim.is_empty() != expression.is_empty(),
            "claim",
            "either it or expression must be set",
        )?;
        ensure(
            claim.is_empty() || message.is_empty(),
            "message",
            "cannot be set beside a claim",
        )?;
        ensure(
            expression.is_empty() || required_value.is_empty(),
            "requiredValue",
            "needs a claim",
        )?;
        if !claim.is_empty() {
            return Ok(None);
        }
        rule(Variable::Claims, expression, message).map(Some)
    }
}

impl UserRule {
    fn build(&self) -> Result<Rule, ConfigError> {
        rule(Variable::User, &self.expression, &self.message)
    }
}

fn rule(variable: Variable, source: &str, message: &str) -> Result<Rule, ConfigError> {
    Ok(Rule {
        expression: Expression::condition(variable, source).map_err(at("expression"))?,
        message: message.into(),
    })
}

impl Extra {
    fn build(&self) -> Result<(Str, Expression), ConfigError> {
        let (domain, path) = self.key.split_once('/').unwrap_or_default();
        let fits = |c: char| {
            c.is_ascii_lowercase() || c.is_ascii_digit() || "/-._~%!$&'()*+,;=:".contains(c)
        };
        let is_path =
            names::dns_subdomain(domain).is_ok() && !path.is_empty() && path.chars().all(fits);
        ensure(
            is_path,
            "key",
            "must be a domain and a path in lower case, such as example.com/team",
        )?;
        let is_reserved = [".k8s.io", ".kubernetes.io"]
            .iter()
            .any(|end| format!(".{domain}").ends_with(end));
        ensure(!is_reserved, "key", "k8s.io and kubernetes.io are reserved")?;
        let expression =
            Expression::mapping(&self.value_expression).map_err(at("valueExpression"))?;
        Ok((self.key.as_str().into(), expression))
    }
}
