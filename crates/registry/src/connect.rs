//! The admission of a CONNECT request, which opens a stream to a node, as `exec` does. The server
//! opens the stream itself.

use skeg_object::Value;

use crate::{Attempt, Call, Operation, Result};

impl Call<'_> {
    /// Whether the subresource takes options from the query, and opens a stream.
    pub fn connects(&self) -> bool {
        self.subresource_with_own_kind()
            .is_some_and(|endpoint| endpoint.kind.ends_with("Options"))
    }

    /// Runs admission on the request, and returns its options, such as `PodExecOptions`, as
    /// admitted.
    pub async fn connect(&self, mut options: Value) -> Result<Value> {
        let (api_version, kind) = self.kind();
        options
            .make_map()
            .extend([("apiVersion", api_version), ("kind", kind)]);
        self.complete(&mut options)?;
        let attempt = Attempt {
            call: self,
            operation: Operation::Connect,
            name: self.name(),
            generate_name: "",
            old: None,
            dry_run: false,
            options: &Value::default,
        };
        self.mutate(&attempt, Some(&mut options)).await?;
        self.validate(&attempt, Some(&options)).await?;
        Ok(options)
    }
}
