//! Keeps the work linear where each change of one object has many read again.

use std::time::Duration;

const FEW: usize = 50;
const PAUSE_EACH: Duration = Duration::from_micros(200);

/// Ends a reconcile with a pause that grows with the objects that it has parsed. The changes that
/// come meanwhile then share the next one.
pub(crate) async fn pause_after_reading(objects: usize) {
    if objects > FEW {
        tokio::time::sleep(PAUSE_EACH * objects as u32).await;
    }
}
