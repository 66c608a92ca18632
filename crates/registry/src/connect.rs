//! Subresources that open a stream to a node, such as `exec`.

use skeg_object::Value;

use crate::{Attempt, Call, Operation, Result};

impl Call<'_> {
    /// Whether the subresource takes options from the query, and opens a stream.
    pub fn connects(&self) -> bool {
        self.foreign_endpoint()
            .is_some_and(|endpoint| endpoint.kind.ends_with("Options"))
    }

    /// Puts the request to admission, and gives its options as admitted.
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
