//! Streams a large response from another cluster, such as a snapshot, without holding it in memory.

use std::io::Write;
use std::path::Path;

use http_body_util::BodyExt;
use skeg_object::json;
use tokio::time::timeout;

use super::{Kubeconfig, KubeconfigError, LIMITS, Remote};
use crate::EgressError;

/// The most bytes that are read of an error response.
const MAX_STATUS_BYTES: usize = 64 << 10;

impl Remote {
    /// Copies the response for `path` from the cluster of a kubeconfig file to `out`. There is no
    /// overall time limit, as long as bytes keep arriving.
    pub async fn download(
        kubeconfig: &Path,
        path: &str,
        out: &mut impl Write,
    ) -> Result<(), KubeconfigError> {
        Self::new(Kubeconfig::load(kubeconfig)?)
            .download_to(path, out)
            .await
    }

    /// Like [`Self::download`], but from this client's cluster.
    pub async fn download_to(
        &self,
        path: &str,
        out: &mut impl Write,
    ) -> Result<(), KubeconfigError> {
        self.copy(path, out)
            .await
            .map_err(|error| KubeconfigError::new(&self.target.file, error))
    }

    async fn copy(
        &self,
        path: &str,
        out: &mut impl Write,
    ) -> Result<(), Box<dyn std::error::Error>> {
        let timed_out = |_| EgressError::Timeout(LIMITS.time);
        let (_link, response) = timeout(LIMITS.time, self.open(path, "*/*"))
            .await
            .map_err(timed_out)??;
        let (head, mut body) = response.into_parts();
        let mut error_body = Vec::new();
        while let Some(frame) = timeout(LIMITS.time, body.frame())
            .await
            .map_err(timed_out)?
        {
            let data = frame
                .map_err(|error| EgressError::broken(&error))?
                .into_data()
                .unwrap_or_default();
            if head.status.is_success() {
                out.write_all(&data)
                    .map_err(|error| format!("cannot write the answer: {error}"))?;
            } else if error_body.len() < MAX_STATUS_BYTES {
                error_body.extend(data);
            } else {
                break;
            }
        }
        if head.status.is_success() {
            return Ok(());
        }
        match json::parse(&error_body) {
            Ok(status) if status.kind() == "Status" => {
                Err(super::failure(head.status, &status).message.into())
            }
            _ => Err(EgressError::refused(head.status, &error_body).into()),
        }
    }
}
