//! Serves requests for local resources: decodes the options and the body, calls the registry for
//! the verb, and encodes the result.

use http::header::USER_AGENT;
use skeg_object::{Status, User};
use skeg_registry::Call;

use crate::input::RequestBody;
use crate::output::{self, Output};
use crate::request::Request;
use crate::response::{self, Response};
use crate::route::RequestInfo;
use crate::{Result, Server};

/// Marks the response to a write that has left its object as it was. It is not sent.
#[derive(Clone)]
pub(crate) struct Unchanged;

impl Server {
    /// Has the registry authorize and resolve a request, then performs it and adds its warnings.
    pub(crate) async fn serve_resource(
        &self,
        user: &User,
        route: &RequestInfo<'_>,
        request: &Request<'_>,
        payload: &mut RequestBody,
    ) -> Result<Response> {
        let registry = self.registry();
        let access = route.access();
        let is_unknown_path = || {
            registry
                .catalog()
                .is_unknown(access.group, access.version, access.resource)
        };
        let call = match registry.call(user, access).await {
            Err(error) if error.code == 404 && is_unknown_path() => {
                return Ok(response::page_not_found(request));
            }
            call => call?,
        };
        // A namespaced object cannot be named without its namespace, and only `proxy` takes a
        // longer path.
        let lacks_namespace =
            route.names_object() && call.resource().namespaced && call.namespace().is_empty();
        if lacks_namespace || (route.has_extra_segments && call.subresource() != "proxy") {
            return Err(Status::no_such_resource());
        }
        let outcome = match self.faults_for(user) {
            Some(faults) => {
                Box::pin(self.perform_with_faults(faults, &call, request, payload)).await
            }
            None => self.perform(&call, request, payload).await,
        };
        let mut response = outcome.unwrap_or_else(|error| output::failure(request, &error));
        response::add_warnings(&mut response, &call.take_warnings());
        Ok(response)
    }

    /// Dispatches an authorized call by its subresource and verb.
    pub(crate) async fn perform(
        &self,
        call: &Call<'_>,
        request: &Request<'_>,
        payload: &mut RequestBody,
    ) -> Result<Response> {
        let query = &request.query;
        if call.connects() {
            return Box::pin(self.connect(call, request, payload)).await;
        }
        if call.subresource() == "log" {
            return Box::pin(self.log(call, request)).await;
        }
        let output = Output::negotiate(request, call)?;
        let options = || query.write_options(request.header(USER_AGENT));
        let is_observed_write =
            self.config.observer.is_some() && matches!(call.access().verb, "update" | "patch");
        let revision_before = is_observed_write.then(|| self.registry().store().revision());
        // The futures of writes are boxed. They are large, and every read would carry their size.
        let reply = match call.access().verb {
            "get" => {
                let resource_version = query.get("resourceVersion").unwrap_or_default();
                call.get(resource_version).await?
            }
            "list" => {
                let page = call.list(&query.list_options()?).await?;
                return output.list(request, page).await;
            }
            "watch" => {
                let watch = call.watch(&query.list_options()?).await?;
                return output.watch(self, request, watch, self.watch_faults(call));
            }
            "create" => {
                let object = payload.object(request, call).await?;
                Box::pin(call.create(object, &options())).await?
            }
            "update" => {
                let object = payload.object(request, call).await?;
                Box::pin(call.update(object, &options())).await?
            }
            "patch" => {
                let (patch_type, patch) = payload.patch(request, call).await?;
                Box::pin(call.patch(patch_type, patch, &options())).await?
            }
            "delete" => {
                let options = payload.delete_options(request).await?;
                Box::pin(call.delete(&options)).await?
            }
            "deletecollection" => {
                let selection = query.list_options()?;
                let options = payload.delete_options(request).await?;
                let deleted = Box::pin(call.delete_collection(&selection, &options)).await?;
                return output.list(request, deleted).await;
            }
            other => {
                return Err(Status::method_not_allowed(format_args!(
                    "{other} is not a verb"
                )));
            }
        };
        let mut response = output.reply(request, &reply)?;
        if revision_before.is_some_and(|before| (1..=before).contains(&reply.object.revision())) {
            response.extensions_mut().insert(Unchanged);
        }
        if self.config.observer.is_some() {
            response.extensions_mut().insert(reply.object);
        }
        Ok(response)
    }
}
