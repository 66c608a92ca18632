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
        let call = match registry.call(user, access).await {
            Err(error)
                if error.code == 404
                    && registry.catalog().is_unknown(
                        access.group,
                        access.version,
                        access.resource,
                    ) =>
            {
                return Ok(response::page_not_found(request));
            }
            call => call?,
        };
        // A namespaced object cannot be named without its namespace, and only `proxy` takes a
        // longer path.
        let is_unplaced =
            route.names_object() && call.resource().namespaced && call.namespace().is_empty();
        if is_unplaced || (route.has_extra_segments && call.subresource() != "proxy") {
            return Err(Status::no_such_resource());
        }
        let outcome = self.perform(&call, request, payload).await;
        let mut response = outcome.unwrap_or_else(|error| output::failure(request, &error));
        response::add_warnings(&mut response, &call.take_warnings());
        Ok(response)
    }

    /// Dispatches an authorized call by its subresource and verb.
    async fn perform(
        &self,
        call: &Call<'_>,
        request: &Request<'_>,
        payload: &mut RequestBody,
    ) -> Result<Response> {
        let query = &request.query;
        if call.connects() {
            return Box::pin(self.connect(call, request, payload)).await;
        } else if call.subresource() == "log" {
            return Box::pin(self.log(call, request)).await;
        }
        let output = Output::negotiate(request, call)?;
        let options = || query.write_options(request.header(USER_AGENT));
        // The futures of writes are boxed. They are large, and every read would carry their size.
        let reply = match call.access().verb {
            "get" => {
                call.get(query.get("resourceVersion").unwrap_or_default())
                    .await?
            }
            "list" => {
                return output
                    .list(request, call.list(&query.list_options()?).await?)
                    .await;
            }
            "watch" => {
                return output.watch(self, request, call.watch(&query.list_options()?).await?);
            }
            "create" => {
                Box::pin(call.create(payload.object(request, call).await?, &options())).await?
            }
            "update" => {
                Box::pin(call.update(payload.object(request, call).await?, &options())).await?
            }
            "patch" => {
                let (patch_type, patch) = payload.patch(request, call).await?;
                Box::pin(call.patch(patch_type, patch, &options())).await?
            }
            "delete" => Box::pin(call.delete(&payload.delete_options(request).await?)).await?,
            "deletecollection" => {
                let selection = query.list_options()?;
                let options = payload.delete_options(request).await?;
                return output
                    .list(
                        request,
                        Box::pin(call.delete_collection(&selection, &options)).await?,
                    )
                    .await;
            }
            other => {
                return Err(Status::method_not_allowed(format_args!(
                    "{other} is not a verb"
                )));
            }
        };
        output.reply(request, &reply)
    }
}
