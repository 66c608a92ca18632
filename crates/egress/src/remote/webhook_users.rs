//! The credentials with which the API server calls admission webhooks. They are the users of a
//! kubeconfig, each named after the hosts that it is for.

use std::collections::HashMap;
use std::path::Path;

use http::Request;
use skeg_object::Value;

use super::files::{self, named};
use super::user::User;
use crate::route::HTTPS_PORT;
use crate::{EgressError, KubeconfigError, Route};

/// The users of an admission plugin's `kubeConfigFile`.
pub struct WebhookUsers {
    by_name: HashMap<String, User>,
    /// The user of the current context, who calls the webhooks that no name matches.
    fallback: Option<String>,
}

impl WebhookUsers {
    /// Reads a kubeconfig, which needs neither a cluster nor a context.
    pub fn load(path: &Path) -> Result<Self, KubeconfigError> {
        let config = files::merge(&[path.to_owned()])?;
        let invalid = |why| KubeconfigError::new(path, why);
        let mut by_name = HashMap::new();
        for entry in config["users"].items() {
            let user = User::of(&entry["user"], &Value::Null).map_err(invalid)?;
            by_name.insert(entry["name"].text().to_owned(), user);
        }
        let context = named(&config, "context", &config["current-context"]).ok();
        let fallback = context.and_then(|context| context["user"].as_str());
        Ok(Self {
            by_name,
            fallback: fallback.map(str::to_owned),
        })
    }

    /// Gives a request and its route the credentials for the route's server at `port`, if there are any.
    pub(crate) async fn add_credentials<B>(
        &self,
        port: u16,
        route: &mut Route,
        request: &mut Request<B>,
    ) -> Result<(), EgressError> {
        let mut names = user_names(&route.name, port);
        names.extend(self.fallback.clone());
        let Some(user) = names.iter().find_map(|name| self.by_name.get(name)) else {
            return Ok(());
        };
        let credentials = user.credentials().await;
        let credentials = credentials.map_err(|why| EgressError::Credentials(why.to_string()))?;
        request.headers_mut().extend(credentials.headers);
        route.identity = credentials.identity;
        Ok(())
    }
}

/// The names that a server's user may have, the most specific first.
fn user_names(host: &str, port: u16) -> Vec<String> {
    let mut targets = vec![format!("{host}:{port}")];
    if port == HTTPS_PORT {
        targets.push(host.to_owned());
    }
    let mut names = Vec::new();
    for target in targets {
        names.push(target.clone());
        for (dot, _) in target.match_indices('.') {
            names.push(format!("*{}", &target[dot..]));
        }
    }
    names.push("*".to_owned());
    names
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_without_a_port_is_only_for_port_443() {
        assert_eq!(
            user_names("a.b.svc", 443).join(" "),
            "a.b.svc:443 *.b.svc:443 *.svc:443 a.b.svc *.b.svc *.svc *"
        );
        assert_eq!(user_names("a.b", 8443).join(" "), "a.b:8443 *.b:8443 *");
    }
}
