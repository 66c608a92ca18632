//! Subresources that open a stream to a node, such as `exec`.

use skeg_object::{Status, Value};

use crate::{Attempt, Call, Operation, Result};

impl Call<'_> {
    /// Whether the subresource takes options from the query, and opens a stream.
    pub fn connects(&self) -> bool {
        self.foreign_endpoint().is_some_and(|endpoint| endpoint.kind.ends_with("Options"))
    }

    /// Puts the request to admission. The answer is its refusal, or else that streams are not built.
    pub async fn connect(&self, options: Value) -> Status {
        self.admit_connection(options).await.err().unwrap_or_else(|| self.not_built())
    }

    async fn admit_connection(&self, mut options: Value) -> Result<()> {
        let (api_version, kind) = self.kind();
        options.make_map().extend([("apiVersion", api_version), ("kind", kind)]);
        self.complete(&mut options)?;
        let (operation, name) = (Operation::Connect, self.name());
        let attempt = Attempt {
            call: self,
            operation,
            name,
            generate_name: "",
            old: None,
            dry_run: false,
            options: &Value::default,
        };
        self.mutate(&attempt, Some(&mut options)).await?;
        self.validate(&attempt, Some(&options)).await?;
        self.record(name)?.map(drop).ok_or_else(|| self.not_found(name))
    }
}
